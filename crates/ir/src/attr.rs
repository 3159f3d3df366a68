use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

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

/// Named attributes, in the order in which they were set. The order plays no part in equality. Clones share them.
#[derive(Clone, Debug, Default)]
pub struct Attrs(Option<Arc<Vec<(Name, Attr)>>>);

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

    #[inline]
    pub fn get(&self, name: &str) -> Option<&Attr> {
        self.iter().find(|(key, _)| &***key == name).map(|(_, value)| value)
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
        let (name, value, entries) = (name.into(), value.into(), self.entries_mut());
        match entries.iter_mut().find(|(key, _)| *key == name) {
            Some(entry) => entry.1 = value,
            None => entries.push((name, value)),
        }
    }

    pub fn with(mut self, name: impl Into<Name>, value: impl Into<Attr>) -> Attrs {
        self.set(name, value);
        self
    }

    pub fn remove(&mut self, name: &str) -> Option<Attr> {
        let position = self.entries().iter().position(|(key, _)| &**key == name)?;
        let (_, value) = self.entries_mut().remove(position);
        self.0.take_if(|entries| entries.is_empty());
        Some(value)
    }

    #[inline]
    pub fn iter(&self) -> impl Iterator<Item = (&Name, &Attr)> {
        self.entries().iter().map(|(name, value)| (name, value))
    }

    pub fn is_empty(&self) -> bool {
        self.entries().is_empty()
    }

    fn entries(&self) -> &[(Name, Attr)] {
        self.0.as_deref().map_or(&[], Vec::as_slice)
    }

    fn entries_mut(&mut self) -> &mut Vec<(Name, Attr)> {
        // Many nodes and values have a single entry.
        Arc::make_mut(self.0.get_or_insert_with(|| Arc::new(Vec::with_capacity(1))))
    }
}

impl PartialEq for Attrs {
    fn eq(&self, other: &Attrs) -> bool {
        let (own, others) = (self.entries(), other.entries());
        // They may hold weights, which a clone need not read.
        std::ptr::eq(own, others)
            || (own.len() == others.len() && self.iter().all(|(name, value)| other.get(name) == Some(value)))
    }
}

impl Hash for Attrs {
    fn hash<H: Hasher>(&self, state: &mut H) {
        let mut sorted = Vec::from_iter(self.iter());
        sorted.sort_unstable_by_key(|&(name, _)| name);
        sorted.hash(state);
    }
}

/// Floats count bit for bit, so the two zeros hash differently.
impl Hash for Attr {
    fn hash<H: Hasher>(&self, state: &mut H) {
        std::mem::discriminant(self).hash(state);
        match self {
            Attr::Bool(value) => value.hash(state),
            Attr::Int(value) => value.hash(state),
            Attr::Float(value) => value.to_bits().hash(state),
            Attr::Str(value) => value.hash(state),
            Attr::Bytes(value) => value.hash(state),
            Attr::Ints(values) => values.hash(state),
            Attr::Floats(values) => bytemuck::cast_slice::<f64, u64>(values).hash(state),
            Attr::List(values) => values.hash(state),
            Attr::Dict(values) => values.hash(state),
            Attr::Tensor(value) => value.hash(state),
            Attr::Type(value) => value.hash(state),
        }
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
