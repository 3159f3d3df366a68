use std::mem::discriminant;

use cranelift_entity::entity_impl;

use crate::{Attrs, Constant, GraphId, Location, Name, Tensor, TensorType};

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueId(u32);
entity_impl!(ValueId, "%");

#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(u32);
entity_impl!(NodeId, "node");

/// Where a value gets its data.
#[derive(Clone, Debug)]
pub enum Def {
    Input,
    Constant(Constant),
    /// The result of a node, by position.
    Result(NodeId, usize),
    /// Starts as zero and keeps, from call to call, what its readers store in it.
    State,
    /// Has no data: a result before its node is added, or a tensor that is only there for its type.
    Unbound,
}

#[derive(Clone, Debug)]
pub struct Value {
    /// May be empty, and need not be unique.
    pub name: Name,
    pub ty: TensorType,
    pub def: Def,
    /// The shape that the runtime assumes for a dynamic tensor until it is told another.
    pub default_shape: Option<Vec<usize>>,
    /// Values that this one's description refers to, such as blockwise scales. They live as long as it does.
    pub companions: Vec<ValueId>,
    /// Whatever else the reader found, for the writer of the same format.
    pub extra: Attrs,
}

impl Value {
    pub fn new(name: impl Into<Name>, ty: TensorType, def: Def) -> Value {
        Value { name: name.into(), ty, def, default_shape: None, companions: Vec::new(), extra: Attrs::new() }
    }

    pub fn from_tensor(name: impl Into<Name>, tensor: &Tensor) -> Value {
        Value::new(name, tensor.ty(), Def::Constant(tensor.into()))
    }

    pub fn constant(&self) -> Option<&Constant> {
        match &self.def {
            Def::Constant(constant) => Some(constant),
            _ => None,
        }
    }

    /// A dynamic tensor has its default shape until an application says otherwise.
    pub fn type_as_run(&self) -> TensorType {
        self.default_shape.as_ref().map_or_else(|| self.ty.clone(), |shape| self.ty.with_dims(shape.iter().copied()))
    }

    /// The dense data of a constant that can be decoded.
    pub fn tensor(&self) -> Option<Tensor> {
        self.constant()?.to_tensor(&self.ty).ok()
    }

    pub(crate) fn is_same_as(&self, other: &Value) -> bool {
        let has_same_data = || match (&self.def, &other.def) {
            (Def::Constant(a), Def::Constant(b)) => a.is_same_as(b),
            (a, b) => discriminant(a) == discriminant(b),
        };
        std::ptr::eq(self, other)
            || ((&self.ty, &self.default_shape) == (&other.ty, &other.default_shape)
                && (&self.companions, &self.extra) == (&other.companions, &other.extra)
                && has_same_data())
    }
}

/// A native op, in the terms of its own format.
#[derive(Clone, Debug, Default)]
pub struct Node {
    /// As the format spells it: `CONV_2D`, `Conv`.
    pub op: Name,
    pub attrs: Attrs,
    /// `None` is an optional operand that is absent.
    pub inputs: Vec<Option<ValueId>>,
    /// How many of the last inputs are not operands in the file: values that regions capture, or that hold types.
    pub implicit_inputs: usize,
    pub outputs: Vec<ValueId>,
    /// The graphs that the op runs. They see nothing but their own inputs.
    pub regions: Vec<GraphId>,
    /// The op touches state or is not understood. It is never dropped as unused, merged or folded, and it keeps its
    /// order among other such ops.
    pub has_effects: bool,
    /// The op version in the file. `None` leaves it to the writer, which takes the lowest that will do.
    pub version: Option<u32>,
    pub location: Location,
    /// Whatever else the reader found, for the writer of the same format.
    pub extra: Attrs,
}

impl Node {
    pub fn new(op: impl Into<Name>, inputs: impl IntoIterator<Item = impl Into<Option<ValueId>>>) -> Node {
        Node { op: op.into(), inputs: inputs.into_iter().map(Into::into).collect(), ..Node::default() }
    }

    pub fn with_attrs(self, attrs: Attrs) -> Node {
        Node { attrs, ..self }
    }

    #[inline]
    pub fn input(&self, position: usize) -> Option<ValueId> {
        self.inputs.get(position).copied().flatten()
    }

    /// The inputs that the file lists as operands.
    pub fn operands(&self) -> &[Option<ValueId>] {
        &self.inputs[..self.inputs.len() - self.implicit_inputs]
    }

    /// The inputs that are present, implicit ones included.
    #[inline]
    pub fn reads(&self) -> impl Iterator<Item = ValueId> + '_ {
        self.inputs.iter().flatten().copied()
    }

    pub(crate) fn is_same_as(&self, other: &Node) -> bool {
        let [own, others] =
            [self, other].map(|node| {
                let Node {
                    op,
                    attrs,
                    inputs,
                    implicit_inputs,
                    outputs,
                    regions,
                    has_effects,
                    version,
                    location: _,
                    extra,
                } = node;
                (op, inputs, outputs, implicit_inputs, regions, has_effects, version, attrs, extra)
            });
        std::ptr::eq(self, other) || own == others
    }
}
