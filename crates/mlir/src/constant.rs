//! The data of constants, and the nodes that declare them.

use std::collections::BTreeMap;
use std::sync::Arc;

use inseam_ir::limits::MAX_EXPANDED_BYTES;
use inseam_ir::{Bytes, Constant, DType, DecodeError, Decoder, Def, Name, Node, TensorType, Value, ValueId};
use inseam_mlir_text::{Attribute, Blob, Dense, Sign, Strings, Type};

use crate::error::error;
use crate::types;

pub const PLAIN: &str = "tfl.pseudo_const";
pub const QUANTIZED: &str = "tfl.pseudo_qconst";
pub const NO_VALUE: &str = "tfl.no_value";
const OPS: [&str; 7] =
    [PLAIN, QUANTIZED, NO_VALUE, "arith.constant", "tf.Const", "stablehlo.constant", "mhlo.constant"];

/// A larger splat is written out only when something needs its data.
pub const MAX_EAGER_BYTES: usize = 1 << 12;

const SPLAT: &str = "splat";
const UNREAD: &str = "unread";
/// In the `extra` of a quantized constant: its stored numbers are written with an unsigned type.
const UNSIGNED: &str = "mlir.unsigned";

/// The node that says where the constant `value` is written, and with which op, such as `arith.constant`.
pub fn declaration(op: impl Into<Name>, value: ValueId) -> Node {
    Node { implicit_inputs: 1, ..Node::new(op, [value]) }
}

/// The constant that a node declares, if it is a [`declaration`].
pub fn declared(node: &Node) -> Option<ValueId> {
    node.input(0).filter(|_| node.outputs.is_empty() && node.implicit_inputs == 1 && is_constant_op(&node.op))
}

pub fn is_constant_op(op: &str) -> bool {
    OPS.contains(&op)
}

pub fn usual_op(value: &Value) -> &'static str {
    match types::write(value) {
        Type::None => NO_VALUE,
        ty if matches!(ty.element(), Type::Quantized(_)) => QUANTIZED,
        _ => PLAIN,
    }
}

pub fn no_value() -> Value {
    read(&Attribute::Unit, &Type::None, &BTreeMap::new())
}

/// One element, which stands for all.
#[derive(Debug)]
struct Splat;

impl Decoder for Splat {
    fn encoding(&self) -> &'static str {
        SPLAT
    }

    fn decode(&self, stored: &Bytes, ty: &TensorType) -> Result<Bytes, DecodeError> {
        let count = ty.byte_size().filter(|&size| size <= MAX_EXPANDED_BYTES).and(ty.element_count());
        let count = count.ok_or_else(|| DecodeError(format!("a constant of type {ty} is too large to write out")))?;
        Ok(stored.repeat(count).into())
    }
}

/// The text of an attribute that is no data of the constant's type.
#[derive(Debug)]
struct Unread;

impl Decoder for Unread {
    fn encoding(&self) -> &'static str {
        UNREAD
    }

    fn decode(&self, _: &Bytes, ty: &TensorType) -> Result<Bytes, DecodeError> {
        Err(DecodeError(format!("the value of this constant is not data of type {ty}")))
    }
}

/// The constant of type `ty` that has the attribute `data` as its value.
pub fn read(data: &Attribute, ty: &Type, resources: &BTreeMap<Name, Blob>) -> Value {
    let mut value = types::read(ty);
    if value.ty.element.is_quantized()
        && matches!(data.ty().as_ref().map(Type::element), Some(Type::Integer(_, Sign::Unsigned)))
    {
        value.extra.set(UNSIGNED, true);
    }
    let constant = match data {
        _ if data.ty() != Some(data_type(&value)) => None,
        Attribute::Dense(dense) => numbers(dense, &value.ty),
        Attribute::Resource(key, ty) => (resources.get(key))
            .filter(|blob| Some(blob.data.len()) == value.ty.byte_size())
            .and_then(|blob| numbers(&Dense { ty: ty.clone(), data: blob.data.clone() }, &value.ty)),
        Attribute::Strings(strings) if value.ty.dtype() == DType::String => {
            let bytes = value.ty.element_count().and_then(|count| join_strings(&strings.values, count));
            bytes.map(|bytes| Constant { bytes, decoder: None })
        }
        _ => None,
    };
    let unread = || Constant { bytes: data.to_string().into(), decoder: Some(Arc::new(Unread)) };
    value.def = Def::Constant(constant.unwrap_or_else(unread));
    value
}

fn numbers(dense: &Dense, ty: &TensorType) -> Option<Constant> {
    ty.byte_size().filter(|_| ty.dtype().bits() > 0)?;
    let (bytes, decoder) = match dense.expanded(MAX_EAGER_BYTES) {
        Some(all) => (all, None),
        None => (Bytes::copy_from_slice(dense.splat()?), Some(Arc::new(Splat) as _)),
    };
    Some(Constant { bytes: widened(bytes, ty.dtype()), decoder })
}

/// Gives signed integers of under 8 bits their sign in a whole byte.
pub fn widened(data: Bytes, dtype: DType) -> Bytes {
    if !dtype.is_signed_integer() || dtype.bits() >= 8 {
        return data;
    }
    let spare = 8 - dtype.bits();
    data.iter().map(|&byte| ((byte << spare) as i8 >> spare) as u8).collect()
}

/// The type of the attribute that holds a constant's data: for a quantized one, that of the stored numbers.
fn data_type(value: &Value) -> Type {
    let ty = types::write(value);
    let (Some(shaped), Type::Quantized(quantized)) = (ty.as_shaped(), ty.element()) else { return ty };
    let sign = if value.extra.get(UNSIGNED).is_some() { Sign::Unsigned } else { Sign::Signless };
    Type::tensor(shaped.shape.clone(), Type::Integer(quantized.bits, sign))
}

/// The `value` attribute of a constant. One whose data cannot be had is elided.
pub fn write(value: &Value) -> Attribute {
    let ty = data_type(value);
    let encoding = |constant: &Constant| constant.decoder.as_ref().map(|decoder| decoder.encoding());
    let data = value.constant().and_then(|constant| match encoding(constant) {
        Some(UNREAD) => str::from_utf8(&constant.bytes).ok()?.parse().ok(),
        Some(SPLAT) => Some(Dense { ty: ty.clone(), data: constant.bytes.clone() }.into()),
        _ if value.ty.dtype() == DType::String => {
            let values = split_strings(&constant.bytes, value.ty.element_count()?)?.into();
            Some(Attribute::Strings(Strings { ty: ty.clone(), values }))
        }
        _ if value.ty.dtype().bits() == 0 => None,
        _ => Some(Dense { ty: ty.clone(), data: value.tensor()?.bytes().clone() }.into()),
    });
    data.unwrap_or_else(|| Attribute::Resource("__elided__".into(), ty))
}

/// Strings lie as in a `.tflite` file: their number, where each starts and where the last ends, and then their bytes.
fn join_strings(strings: &[Bytes], count: usize) -> Option<Bytes> {
    const MAX_REPEATED_BYTES: usize = 1 << 24;
    if strings.len() != count && count.checked_mul(strings.first()?.len() + 4)? > MAX_REPEATED_BYTES {
        return None;
    }
    let all = || strings.iter().cycle().take(count);
    let mut end = 4 * (count + 2);
    let mut bytes = [count, end].map(|number| (number as u32).to_le_bytes()).concat();
    for string in all() {
        end += string.len();
        bytes.extend(u32::try_from(end).ok()?.to_le_bytes());
    }
    all().for_each(|string| bytes.extend_from_slice(string));
    Some(bytes.into())
}

pub fn split_strings(bytes: &Bytes, count: usize) -> Option<Vec<Bytes>> {
    let number = |position: usize| Some(u32::from_le_bytes(*bytes.get(4 * position..)?.first_chunk()?) as usize);
    if count > 0 && number(0)? != count {
        return None;
    }
    let string = |position| {
        let range = number(position + 1)?..number(position + 2)?;
        bytes.get(range.clone()).map(|_| bytes.slice(range))
    };
    (0..count).map(string).collect()
}

/// Whether the value is a constant with data of its own type.
pub fn is_data(value: &Value) -> bool {
    value.constant().is_some_and(|constant| constant.decoder.as_ref().is_none_or(|it| it.encoding() != UNREAD))
}

pub fn zeros(ty: &TensorType) -> Def {
    Def::Constant(Constant { bytes: vec![0; ty.dtype().size()].into(), decoder: Some(Arc::new(Splat)) })
}

/// A constant whose data the text does not show.
pub fn elided() -> Def {
    Def::Constant(Constant { bytes: Bytes::new(), decoder: Some(Arc::new(Unread)) })
}

/// Whether the text of a constant gives back exactly its data.
pub fn can_be_written(value: &Value) -> bool {
    let (Some(constant), Some(count)) = (value.constant(), value.ty.element_count()) else { return false };
    match value.ty.dtype() {
        DType::String => {
            let strings = split_strings(&constant.bytes, count);
            strings.and_then(|strings| join_strings(&strings, count)).as_ref() == Some(&constant.bytes)
        }
        DType::Bool => constant.bytes.iter().all(|&byte| byte <= 1),
        dtype => dtype.bits() > 0,
    }
}

/// Counts the bytes that the splats of one model take once they are written out.
#[derive(Default)]
pub struct SplatBudget(usize);

impl SplatBudget {
    pub fn spend(&mut self, value: &Value) -> crate::error::Result<()> {
        if value.constant().and_then(|constant| constant.decoder.as_ref()).is_some_and(|it| it.encoding() == SPLAT) {
            self.0 = self.0.saturating_add(value.ty.byte_size().unwrap_or(usize::MAX));
        }
        match self.0 {
            ..=MAX_EXPANDED_BYTES => Ok(()),
            _ => Err(error!("constants that repeat one value may take at most 2 gigabytes in all")),
        }
    }
}
