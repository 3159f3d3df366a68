use std::fmt;
use std::sync::Arc;

use inseam_ir::{Attr, DType, Dim, Element, Graph, Name, NodeId, Tensor, ValueId};

/// What an expression evaluates to.
#[derive(Clone, Debug, PartialEq)]
pub enum Value {
    /// Cannot be told from the graph, or does not exist. Anything that depends on it is unknown too.
    Unknown,
    Bool(bool),
    Int(i64),
    Float(f64),
    /// A whole number in terms of dynamic lengths. It equals itself, and compares with nothing else.
    Symbolic(Dim),
    Str(Name),
    Element(Element),
    Tensor(ValueId),
    /// An optional operand that is not there.
    Absent,
    Constant(Tensor),
    List(Arc<[Value]>),
}

impl Value {
    /// The value of a name of [`crate::Scope::for_node`].
    pub fn of_node(graph: &Graph, node: NodeId, name: &str) -> Value {
        let node = &graph[node];
        match name {
            "inputs" => node.operands().iter().copied().collect(),
            "outputs" => node.outputs.iter().copied().map(Value::Tensor).collect(),
            "op" => Value::Str(node.op.clone()),
            _ => node.attrs.get(name).map_or(Value::Unknown, Value::from),
        }
    }

    pub fn truth(&self) -> Option<bool> {
        if let Value::Bool(truth) = self { Some(*truth) } else { None }
    }

    pub fn number(&self) -> Option<f64> {
        match *self {
            Value::Int(number) => Some(number as f64),
            Value::Float(number) => Some(number),
            _ => None,
        }
    }

    /// A number that is whole, however it was computed.
    pub fn int(&self) -> Option<i64> {
        match *self {
            Value::Int(number) => Some(number),
            Value::Float(number) if number.fract() == 0.0 && number.abs() < i64::MAX as f64 => Some(number as i64),
            _ => None,
        }
    }

    pub fn items(&self) -> Option<&[Value]> {
        if let Value::List(items) = self { Some(items) } else { None }
    }

    pub fn element(&self) -> Option<&Element> {
        if let Value::Element(element) = self { Some(element) } else { None }
    }

    pub fn ints(&self) -> Option<Vec<i64>> {
        self.items()?.iter().map(Value::int).collect()
    }

    pub fn numbers(&self) -> Option<Vec<f64>> {
        self.items()?.iter().map(Value::number).collect()
    }

    /// This value as an attribute of the same kind as `like`.
    pub fn to_attr(&self, like: &Attr) -> Option<Attr> {
        match (like, self) {
            (Attr::Bool(_), _) => self.truth().map(Attr::Bool),
            (Attr::Int(_), _) => self.int().map(Attr::Int),
            (Attr::Float(_), _) => self.number().map(Attr::Float),
            (Attr::Str(_), Value::Str(text)) => Some(Attr::Str(text.clone())),
            (Attr::Ints(_), _) => self.ints().map(Attr::Ints),
            (Attr::Floats(_), _) => self.numbers().map(Attr::Floats),
            (Attr::Tensor(_), Value::Constant(tensor)) => Some(tensor.clone().into()),
            _ => None,
        }
    }

    /// The shape and the row-major numbers of a number, or of evenly nested lists of numbers.
    pub fn flattened(&self) -> Option<(Vec<usize>, Vec<Value>)> {
        let Value::List(items) = self else { return self.number().map(|_| (Vec::new(), vec![self.clone()])) };
        let (shapes, numbers): (Vec<_>, Vec<_>) = items.iter().map(Value::flattened).collect::<Option<_>>()?;
        let inner = shapes.first().cloned().unwrap_or_default();
        shapes.iter().all(|shape| *shape == inner).then(|| ([vec![items.len()], inner].concat(), numbers.concat()))
    }

    /// A tensor that holds this number everywhere, or these numbers in order.
    ///
    /// Floats are rounded to their type. Any other type must hold the numbers exactly.
    pub fn to_tensor(&self, element: &Element, shape: Vec<usize>) -> Option<Tensor> {
        let count = shape.iter().try_fold(1usize, |count, length| count.checked_mul(*length))?;
        let (_, numbers) = self.flattened()?;
        if count > MAX_CONSTANT_ELEMENTS || ![1, count].contains(&numbers.len()) {
            return None;
        }
        if element.dtype.is_float() {
            let floats: Vec<f64> = numbers.iter().filter_map(Value::number).cycle().take(count).collect();
            return Some(Tensor::from_floats(element.clone(), shape, &floats));
        }
        let ints = numbers.iter().map(|number| number.stored_as(element)).cycle().take(count);
        element.dtype.bounds()?;
        Some(Tensor::from_ints(element.clone(), shape, &ints.collect::<Option<Vec<_>>>()?))
    }

    fn stored_as(&self, element: &Element) -> Option<i64> {
        let stored = match (element.per_tensor(), &element.quantization) {
            (Some((scale, zero_point)), _) => Value::Float(self.number()? / scale).int()?.checked_add(zero_point)?,
            (None, Some(scheme)) => self.int().filter(|&n| n == 0 && scheme.zero_points.iter().all(|&z| z == 0))?,
            (None, None) => self.int()?,
        };
        let (low, high) = element.dtype.bounds()?;
        (low..=high).contains(&stored).then_some(stored)
    }

    pub(crate) fn dim(&self) -> Option<Dim> {
        match self {
            Value::Int(number) => Some(Dim::Fixed(*number)),
            Value::Symbolic(dim) => Some(dim.clone()),
            _ => None,
        }
    }
}

/// The most that an expression may ask to be allocated.
const MAX_CONSTANT_ELEMENTS: usize = 1 << 24;

macro_rules! conversions {
    ($($value:ident: $ty:ty => $result:expr,)*) => {
        $(impl From<$ty> for Value {
            fn from($value: $ty) -> Value {
                $result
            }
        })*
    };
}

conversions! {
    truth: bool => Value::Bool(truth),
    truth: Option<bool> => truth.map_or(Value::Unknown, Value::Bool),
    number: i64 => Value::Int(number),
    number: usize => Dim::from(number).into(),
    number: f64 => Value::Float(number),
    text: &str => Value::Str(text.into()),
    dtype: DType => Value::Element(dtype.into()),
    element: Element => Value::Element(element),
    tensor: Tensor => Value::Constant(tensor),
    operand: Option<ValueId> => operand.map_or(Value::Absent, Value::Tensor),
    dim: Dim => match dim {
        Dim::Fixed(length) => Value::Int(length),
        Dim::Unknown => Value::Unknown,
        Dim::Symbolic(_) => Value::Symbolic(dim),
    },
    attr: &Attr => match attr {
        Attr::Bool(truth) => Value::Bool(*truth),
        Attr::Int(number) => Value::Int(*number),
        Attr::Float(number) => Value::Float(*number),
        Attr::Str(text) => Value::Str(text.clone()),
        Attr::Ints(numbers) => numbers.iter().copied().collect(),
        Attr::Floats(numbers) => numbers.iter().copied().collect(),
        Attr::List(items) => items.iter().collect(),
        Attr::Tensor(tensor) => Value::Constant((**tensor).clone()),
        Attr::Bytes(_) | Attr::Dict(_) | Attr::Type(_) => Value::Unknown,
    },
}

impl<T: Into<Value>> FromIterator<T> for Value {
    fn from_iter<I: IntoIterator<Item = T>>(items: I) -> Value {
        Value::List(items.into_iter().map(Into::into).collect())
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Value::Unknown => f.write_str("?"),
            Value::Bool(truth) => write!(f, "{truth}"),
            Value::Int(number) => write!(f, "{number}"),
            Value::Float(number) => write!(f, "{number:?}"),
            Value::Symbolic(dim) => write!(f, "{dim}"),
            Value::Str(text) => f.write_str(text),
            Value::Element(element) => write!(f, "{element}"),
            Value::Tensor(id) => write!(f, "{id}"),
            Value::Absent => f.write_str("none"),
            Value::Constant(tensor) => write!(f, "{tensor:?}"),
            Value::List(items) => write!(f, "[{}]", items.iter().map(Value::to_string).collect::<Vec<_>>().join(", ")),
        }
    }
}
