use std::fmt;

use bytes::Bytes;

use crate::{Name, Tensor, TensorType};

/// The value of an attribute. Enumerations are strings, such as `"SAME"`.
#[derive(Clone, Debug, PartialEq)]
pub enum Attr {
    Bool(bool),
    Int(i64),
    Float(f64),
    Str(Name),
    Bytes(Bytes),
    Ints(Vec<i64>),
    Floats(Vec<f64>),
    List(Vec<Attr>),
    Dict(Attrs),
    Tensor(Box<Tensor>),
    Type(Box<TensorType>),
}

/// Named attributes, in the order in which they were set. The order plays no part in equality.
#[derive(Clone, Debug, Default)]
pub struct Attrs(Vec<(Name, Attr)>);

macro_rules! typed_getters {
    ($($getter:ident: $variant:ident($value:ident) -> $ty:ty = $result:expr;)*) => {
        $(pub fn $getter(&self, name: &str) -> Option<$ty> {
            match self.get(name)? {
                Attr::$variant($value) => Some($result),
                _ => None,
            }
        })*
    };
}

impl Attrs {
    pub fn new() -> Attrs {
        Attrs::default()
    }

    pub fn get(&self, name: &str) -> Option<&Attr> {
        self.0.iter().find(|(key, _)| &**key == name).map(|(_, value)| value)
    }

    typed_getters! {
        bool: Bool(value) -> bool = *value;
        int: Int(value) -> i64 = *value;
        float: Float(value) -> f64 = *value;
        str: Str(value) -> &str = value;
        bytes: Bytes(value) -> &Bytes = value;
        ints: Ints(value) -> &[i64] = value;
        floats: Floats(value) -> &[f64] = value;
        list: List(value) -> &[Attr] = value;
        dict: Dict(value) -> &Attrs = value;
    }

    pub fn set(&mut self, name: impl Into<Name>, value: impl Into<Attr>) {
        let (name, value) = (name.into(), value.into());
        match self.0.iter_mut().find(|(key, _)| *key == name) {
            Some(entry) => entry.1 = value,
            None => self.0.push((name, value)),
        }
    }

    pub fn with(mut self, name: impl Into<Name>, value: impl Into<Attr>) -> Attrs {
        self.set(name, value);
        self
    }

    pub fn remove(&mut self, name: &str) -> Option<Attr> {
        let position = self.0.iter().position(|(key, _)| &**key == name)?;
        Some(self.0.remove(position).1)
    }

    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Attr)> {
        self.0.iter().map(|(name, value)| (name, value))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

impl PartialEq for Attrs {
    fn eq(&self, other: &Attrs) -> bool {
        self.0.len() == other.0.len() && self.iter().all(|(name, value)| other.get(name) == Some(value))
    }
}

macro_rules! conversions {
    ($($ty:ty => $variant:ident,)*) => {
        $(impl From<$ty> for Attr {
            fn from(value: $ty) -> Attr {
                Attr::$variant(value.into())
            }
        })*
    };
}

conversions! {
    bool => Bool, i32 => Int, i64 => Int, f32 => Float, f64 => Float, &str => Str, String => Str, Name => Str,
    Bytes => Bytes, Vec<i64> => Ints, Vec<f64> => Floats, Vec<Attr> => List, Attrs => Dict, Tensor => Tensor,
    TensorType => Type,
}

impl fmt::Display for Attr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Attr::Bool(value) => write!(f, "{value}"),
            Attr::Int(value) => write!(f, "{value}"),
            Attr::Float(value) => write!(f, "{value:?}"),
            Attr::Str(value) => write!(f, "{value:?}"),
            Attr::Bytes(value) => write!(f, "<{} bytes>", value.len()),
            Attr::Ints(values) => write!(f, "{values:?}"),
            Attr::Floats(values) => write!(f, "{values:?}"),
            Attr::List(values) => write!(f, "[{}]", values.iter().map(Attr::to_string).collect::<Vec<_>>().join(", ")),
            Attr::Dict(values) => write!(f, "{values}"),
            Attr::Tensor(value) => write!(f, "{value:?}"),
            Attr::Type(value) => write!(f, "{value}"),
        }
    }
}

impl fmt::Display for Attrs {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let entries: Vec<String> = self.iter().map(|(name, value)| format!("{name} = {value}")).collect();
        write!(f, "{{{}}}", entries.join(", "))
    }
}
