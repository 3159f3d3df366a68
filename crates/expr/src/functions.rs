//! The built-in functions. Each entry holds a function's signature, its line in the manual, and its meaning.

use std::cmp::Ordering;

use inseam_ir::{Def, Dim, Element, Granularity, Graph, Name, Node, Quantization, Tensor, TensorType, ValueId};

use crate::operators::{self, Arithmetic, order};
use crate::{Type, Value};

#[derive(Debug)]
pub struct Function {
    pub name: &'static str,
    pub parameters: &'static [(&'static str, Type)],
    pub result: Type,
    pub doc: &'static str,
    pub(crate) compute: fn(&Arguments<'_>) -> Option<Value>,
}

const BOOL: Type = Type::Bool;
const NUMBER: Type = Type::Number;
const NUMBERS: Type = Type::list(NUMBER);
const ELEMENT: Type = Type::Element;
const TENSOR: Type = Type::Tensor;

/// The longest list that a function makes. Weights are not for reading one by one.
const MAX_ITEMS: usize = 1 << 16;

macro_rules! functions {
    ($($name:ident($($parameter:ident: $ty:expr),*) -> $result:expr, $doc:literal, |$a:ident| $body:expr;)*) => {
        pub static FUNCTIONS: &[Function] = &[$(Function {
            name: stringify!($name),
            parameters: &[$((stringify!($parameter), $ty)),*],
            result: $result,
            doc: $doc,
            compute: |$a| Some(Value::from($body)),
        },)*];
    };
}

functions! {
    rank(t: TENSOR) -> NUMBER, "The number of axes", |a| a.dims()?.len();
    shape(t: TENSOR) -> NUMBERS, "The length of each axis", |a| Value::from_iter(a.dims()?.iter().cloned());
    open_shape(t: TENSOR) -> NUMBERS, "The same, with -1 for each dynamic length, as a reshape takes it",
        |a| Value::from_iter(a.dims()?.iter().map(|dim| dim.fixed().unwrap_or(-1)));
    count(t: TENSOR) -> NUMBER, "The number of elements", |a| Dim::product(a.dims()?);
    bytes(t: TENSOR) -> NUMBER, "The size of the dense data", |a| Dim::product(a.dims()?) * a.ty(0)?.dtype().size();
    is_static(t: TENSOR) -> BOOL, "Whether every length is fixed", |a| a.ty(0)?.is_static();

    dtype(t: TENSOR) -> ELEMENT, "How an element is stored, such as `int8`", |a| a.ty(0)?.dtype();
    element(t: TENSOR) -> ELEMENT, "The same, with its quantization", |a| a.ty(0)?.element.clone();
    same_element(a: TENSOR, b: TENSOR) -> BOOL, "`element(a) == element(b)`", |a| a.ty(0)?.element == a.ty(1)?.element;
    bits(t: TENSOR) -> NUMBER, "The width of a stored element", |a| a.ty(0)?.dtype().bits();
    is_float(t: TENSOR) -> BOOL, "Whether floats are stored", |a| a.ty(0)?.dtype().is_float();
    is_integer(t: TENSOR) -> BOOL, "Whether integers are stored, quantized or not", |a| a.ty(0)?.dtype().is_integer();
    bounds(t: TENSOR) -> NUMBERS, "The least and greatest integer that can be stored",
        |a| Value::from_iter(<[i64; 2]>::from(a.ty(0)?.dtype().bounds()?));

    is_quantized(t: TENSOR) -> BOOL, "Whether it has a scale", |a| a.ty(0)?.element.is_quantized();
    per_axis(t: TENSOR) -> BOOL, "Whether it has scales along an axis",
        |a| matches!(a.ty(0)?.element.granularity(), Some(Granularity::Axis(_)));
    quantized_axis(t: TENSOR) -> NUMBER, "That axis", |a| match a.quantization()?.granularity {
        Granularity::Axis(axis) => axis,
        _ => return None,
    };
    scale(t: TENSOR) -> NUMBER, "The scale, if one serves the whole tensor", |a| a.ty(0)?.element.per_tensor()?.0;
    zero_point(t: TENSOR) -> NUMBER, "The zero point, likewise", |a| a.ty(0)?.element.per_tensor()?.1;
    scales(t: TENSOR) -> NUMBERS, "All the scales", |a| Value::from_iter(a.quantization()?.scales.clone());
    zero_points(t: TENSOR) -> NUMBERS, "All the zero points",
        |a| Value::from_iter(a.quantization()?.zero_points.clone());

    is_const(t: TENSOR) -> BOOL, "Whether it is a constant", |a| a.graph.is_constant(a.id(0)?);
    values(t: TENSOR) -> NUMBERS, "The stored numbers of a constant, flattened; at most 65,536", |a| a.stored()?;
    uniform(t: TENSOR) -> NUMBER, "The real number that every element of a constant stands for", |a| a.uniform()?;
    is_finite(t: TENSOR) -> BOOL, "Whether a constant has no infinity and no NaN", |a| a.tensor()?.is_finite();
    peak(t: TENSOR) -> NUMBER, "The largest magnitude that a finite constant stores",
        |a| a.tensor().filter(Tensor::is_finite)?.to_floats()?.iter().fold(0.0, |peak, value| value.abs().max(peak));
    encoding(t: TENSOR) -> Type::Str, "How a constant is stored: `\"dense\"`, or a word such as `\"sparse\"`",
        |a| a.graph[a.id(0)?].constant()?.decoder.as_ref().map_or("dense", |decoder| decoder.encoding());

    present(t: TENSOR) -> BOOL, "Whether an operand is there; never unknown", |a| a.id(0).is_some();
    absent(t: TENSOR) -> BOOL, "`not present(t)`", |a| a.id(0).is_none();
    uses(t: TENSOR) -> NUMBER, "How often it is read; being an output counts", |a| a.graph.use_count(a.id(0)?);
    is_input(t: TENSOR) -> BOOL, "Whether it is an input of the graph", |a| a.graph.is_input(a.id(0)?);
    is_output(t: TENSOR) -> BOOL, "Whether it is an output of the graph", |a| a.graph.is_output(a.id(0)?);
    is_state(t: TENSOR) -> BOOL, "Whether it keeps its data from call to call",
        |a| matches!(a.graph[a.id(0)?].def, Def::State);
    producer(t: TENSOR) -> Type::Op, "The op that computes it, or `\"\"`",
        |a| Value::Str(a.producer()?.map_or_else(Name::default, |node| node.op.clone()));
    producer_inputs(t: TENSOR) -> Type::list(TENSOR), "That op's operands, or `[]`",
        |a| Value::from_iter(a.producer()?.into_iter().flat_map(Node::operands).copied());
    producer_outputs(t: TENSOR) -> Type::list(TENSOR), "That op's results, or `[]`",
        |a| Value::from_iter(a.producer()?.into_iter().flat_map(|node| &node.outputs).map(|&id| Value::Tensor(id)));
    producer_attr(t: TENSOR, name: Type::Str) -> Type::Str, "That op's attribute, if it is a string, or `\"\"`",
        |a| a.producer_attr()?;
    producer_position(t: TENSOR) -> NUMBER, "How many ops come before that op in the file, or -1",
        |a| std::iter::successors(a.graph.producer(a.id(0)?), |&node| a.graph.previous(node)).count() as i64 - 1;
    consumers(t: TENSOR) -> Type::list(Type::Op), "The ops that read it",
        |a| Value::from_iter(a.graph.users(a.id(0)?).map(|user| Value::Str(a.graph[user].op.clone())));

    len(list: Type::list(Type::Any)) -> NUMBER, "The number of items", |a| a.items()?.len();
    all(list: Type::list(BOOL)) -> BOOL, "Whether each is true",
        |a| operators::all(a.items()?.iter().map(Value::truth));
    any(list: Type::list(BOOL)) -> BOOL, "Whether one is true", |a| operators::any(a.items()?.iter().map(Value::truth));
    sum(list: NUMBERS) -> NUMBER, "The sum", |a| a.fold(0, Arithmetic::Add)?;
    product(list: NUMBERS) -> NUMBER, "The product", |a| a.fold(1, Arithmetic::Multiply)?;
    min(list: NUMBERS) -> NUMBER, "The least", |a| a.extreme(Ordering::Less)?;
    max(list: NUMBERS) -> NUMBER, "The greatest", |a| a.extreme(Ordering::Greater)?;
    sorted(list: NUMBERS) -> NUMBERS, "In rising order", |a| sorted(a.items()?)?;
    range(n: NUMBER) -> NUMBERS, "`[0, 1, …, n - 1]`",
        |a| Value::from_iter(0..a.int(0).filter(|&end| end <= MAX_ITEMS as i64)?);

    abs(n: NUMBER) -> NUMBER, "The magnitude", |a| a.number(0)?.abs();
    floor(n: NUMBER) -> NUMBER, "Rounded down", |a| Value::Float(a.number(0)?.floor()).int()?;
    ceil(n: NUMBER) -> NUMBER, "Rounded up", |a| Value::Float(a.number(0)?.ceil()).int()?;
    sqrt(n: NUMBER) -> NUMBER, "The square root", |a| a.number(0)?.sqrt();
    log2(n: NUMBER) -> NUMBER, "The logarithm to base 2", |a| a.number(0)?.log2();
    single(n: NUMBER) -> NUMBER, "Rounded to single precision", |a| single_precision(a.number(0)?);
    has_minus_sign(n: NUMBER) -> BOOL, "Whether it is negative or `-0.0`", |a| a.number(0)?.is_sign_negative();
    near(a: NUMBER, b: NUMBER) -> BOOL, "Whether they agree to one part in a million",
        |a| (a.number(0)? - a.number(1)?).abs() <= 1e-6 * a.number(0)?.abs().min(a.number(1)?.abs());
    bit(mask: NUMBER, i: NUMBER) -> BOOL, "Whether bit `i` is set",
        |a| a.int(0)?.checked_shr(a.int(1)?.try_into().ok()?)? & 1 == 1;
    axis(a: NUMBER, rank: NUMBER) -> NUMBER, "An axis that may be negative, counted from the front",
        |a| inseam_ops::normalize_axis(a.int(0)?, a.int(1)?.try_into().ok()?).ok()?;

    quantized(stored: ELEMENT, scale: NUMBER, zero_point: NUMBER) -> ELEMENT, "A type with one scale",
        |a| Element::quantized(a.values[0].element()?.dtype, single_precision(a.number(1)?), a.int(2)?);
    quantized_along(stored: ELEMENT, axis: NUMBER, scales: NUMBERS) -> ELEMENT,
        "A type with scales along an axis, and zero points of 0", |a| a.quantized_along()?;
    fill(type: ELEMENT, shape: NUMBERS, value: NUMBER) -> Type::Constant, "A new constant, with one value everywhere",
        |a| a.constant()?;
    tensor(type: ELEMENT, shape: NUMBERS, values: NUMBERS) -> Type::Constant, "A new constant, with these values",
        |a| a.constant()?;
    stored(type: ELEMENT, shape: NUMBERS, values: NUMBERS) -> Type::Constant,
        "A new constant, with these stored numbers whatever its scales", |a| a.as_stored()?;
}

impl Function {
    /// Such a function also takes the items as separate arguments, as in `min(a, b)`.
    pub(crate) fn takes_one_list(&self) -> bool {
        matches!(self.parameters, [(_, ty)] if *ty == NUMBERS)
    }
}

/// Methods without a position read the first argument.
pub(crate) struct Arguments<'a> {
    pub graph: &'a Graph,
    pub values: &'a [Value],
}

impl Arguments<'_> {
    fn id(&self, position: usize) -> Option<ValueId> {
        if let Value::Tensor(id) = self.values[position] { Some(id) } else { None }
    }

    fn ty(&self, position: usize) -> Option<&TensorType> {
        Some(&self.graph[self.id(position)?].ty)
    }

    fn number(&self, position: usize) -> Option<f64> {
        self.values[position].number()
    }

    fn int(&self, position: usize) -> Option<i64> {
        self.values[position].int()
    }

    fn items(&self) -> Option<&[Value]> {
        self.values[0].items()
    }

    fn dims(&self) -> Option<&[Dim]> {
        self.ty(0).filter(|ty| ty.is_ranked()).map(TensorType::dims)
    }

    fn quantization(&self) -> Option<&Quantization> {
        self.ty(0)?.element.quantization.as_deref()
    }

    fn producer(&self) -> Option<Option<&Node>> {
        Some(self.graph.producer(self.id(0)?).map(|node| &self.graph[node]))
    }

    fn producer_attr(&self) -> Option<Value> {
        let Value::Str(name) = &self.values[1] else { return None };
        Some(self.producer()?.and_then(|node| node.attrs.str(name)).unwrap_or_default().into())
    }

    fn tensor(&self) -> Option<Tensor> {
        self.graph[self.id(0)?].tensor()
    }

    fn stored(&self) -> Option<Value> {
        self.ty(0)?.element_count().filter(|&count| count <= MAX_ITEMS)?;
        let tensor = self.tensor()?;
        tensor.to_ints().map(Value::from_iter).or_else(|| tensor.to_floats().map(Value::from_iter))
    }

    fn uniform(&self) -> Option<Value> {
        let scalar = self.tensor()?.uniform()?;
        match scalar.to_ints().filter(|_| !scalar.element().is_quantized()) {
            Some(ints) => Some(Value::Int(ints[0])),
            None => scalar.uniform_value().map(Value::Float),
        }
    }

    fn fold(&self, start: i64, operator: Arithmetic) -> Option<Value> {
        self.items()?.iter().try_fold(Value::Int(start), |total, item| operator.apply(&total, item))
    }

    fn extreme(&self, side: Ordering) -> Option<Value> {
        let items = self.items()?;
        items
            .iter()
            .try_fold(items.first()?, |best, item| Some(if order(item, best)? == side { item } else { best }))
            .cloned()
    }

    fn quantized_along(&self) -> Option<Element> {
        let scales: Vec<f64> = self.values[2].numbers()?.into_iter().map(single_precision).collect();
        let (zero_points, granularity) = (vec![0; scales.len()], Granularity::Axis(self.int(1)?.try_into().ok()?));
        let quantization = Quantization { scales, zero_points, granularity };
        Some(Element::with_quantization(self.values[0].element()?.dtype, quantization))
    }

    fn constant(&self) -> Option<Tensor> {
        self.constant_of(self.values[0].element()?)
    }

    fn as_stored(&self) -> Option<Tensor> {
        let element = self.values[0].element()?;
        let plain = self.constant_of(&element.dtype.into())?;
        plain.reinterpreted(element.clone(), plain.shape().to_vec())
    }

    fn constant_of(&self, element: &Element) -> Option<Tensor> {
        let shape = self.values[1].ints()?.into_iter().map(|length| length.try_into().ok()).collect::<Option<_>>()?;
        self.values[2].to_tensor(element, shape)
    }
}

/// Files store scales in single precision, and a model must mean the same once it is written.
fn single_precision(scale: f64) -> f64 {
    f64::from(scale as f32)
}

fn sorted(items: &[Value]) -> Option<Value> {
    let mut keyed: Vec<_> = items.iter().map(|item| Some((item.number()?, item))).collect::<Option<_>>()?;
    keyed.sort_by(|a, b| a.0.total_cmp(&b.0));
    Some(keyed.into_iter().map(|(_, item)| item.clone()).collect())
}
