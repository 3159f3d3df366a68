use std::fmt::Debug;
use std::sync::Arc;

use bytes::Bytes;

use crate::{Contents, Tensor, TensorType};

/// The data of a constant as its file stores it, usually still in the mapped file.
#[derive(Clone, Debug)]
pub struct Constant {
    pub bytes: Bytes,
    /// Present if `bytes` is not plain dense data: sparse, packed within bytes, compressed, or stored elsewhere.
    pub decoder: Option<Arc<dyn Decoder>>,
}

/// Turns a format's way of storing a constant into dense data.
pub trait Decoder: Debug + Send + Sync {
    /// One word for messages and target files, such as `sparse`.
    fn encoding(&self) -> &'static str;

    fn decode(&self, stored: &Bytes, ty: &TensorType) -> Result<Bytes, DecodeError>;
}

#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct DecodeError(pub String);

impl Constant {
    pub(crate) fn is_same_as(&self, other: &Constant) -> bool {
        let decoder = |constant: &Constant| constant.decoder.as_ref().map(|decoder| Arc::as_ptr(decoder).addr());
        decoder(self) == decoder(other) && Contents(&self.bytes) == Contents(&other.bytes)
    }

    pub fn to_tensor(&self, ty: &TensorType) -> Result<Tensor, DecodeError> {
        let shape = ty.shape().ok_or_else(|| DecodeError(format!("a constant has the dynamic type {ty}")))?;
        let bytes = match &self.decoder {
            Some(decoder) => decoder.decode(&self.bytes, ty)?,
            None => self.bytes.clone(),
        };
        let size = bytes.len();
        Tensor::from_bytes(ty.element.clone(), shape, bytes)
            .ok_or_else(|| DecodeError(format!("a constant of type {ty} holds {size} bytes")))
    }
}

impl From<&Tensor> for Constant {
    fn from(tensor: &Tensor) -> Constant {
        Constant { bytes: tensor.bytes().clone(), decoder: None }
    }
}
