//! Core ops as graph nodes, with the names and attributes by which rules know them.

use std::mem::discriminant;

use inseam_ir::{Attr, Attrs, Dim, Graph, Node, TensorType, ValueId};
use inseam_ops::{
    Binary, Dialect, Lowering, Op, OpSchema, Operand, Reduction, Request, Result, Selection, Unary, Val, require,
    unsupported,
};

/// The dialect in which each node is one core op. It has the ops that rules can match and build.
#[derive(Clone, Copy, Debug)]
pub struct Core;

macro_rules! table {
    ($($unary:ident)*; $($binary:ident)*; $($reduction:ident)*; $($name:literal => $op:expr,)*) => {
        [
            $((stringify!($binary), Op::Binary(Binary::$binary)),)*
            $((stringify!($unary), Op::Unary(Unary::$unary)),)*
            $(($name, $op),)*
            $((
                concat!("Reduce", stringify!($reduction)),
                Op::Reduce { kind: Reduction::$reduction, axes: Vec::new(), keep_dims: false },
            ),)*
        ]
    };
}

/// Each op, with the defaults of its attributes.
static OPS: &[(&str, Op)] = &table! {
    Abs Neg Sign Ceil Floor Round Square Sqrt Rsqrt Exp Log Sin Cos Tanh Erf Logistic Not HardSwish Gelu GeluTanh;
    Add Sub Mul Div FloorDiv FloorMod Pow Max Min SquaredDifference Prelu Atan2 And Or Xor ShiftLeft ShiftRight
        Equal NotEqual Less LessEqual Greater GreaterEqual;
    Sum Mean Prod Max Min Any All;
    "Clamp" => Op::Unary(Unary::Clamp { low: f32::NEG_INFINITY, high: f32::INFINITY }),
    "LeakyRelu" => Op::Unary(Unary::LeakyRelu { alpha: 0.0 }),
    "Elu" => Op::Unary(Unary::Elu { alpha: 1.0 }),
    "Select" => Op::Select,
    "Cast" => Op::Cast,
    "Convert" => Op::Convert,
    "Softmax" => Op::Softmax { axis: 0, beta: 1.0 },
    "LogSoftmax" => Op::LogSoftmax { axis: 0 },
    "Concat" => Op::Concat { axis: 0 },
    "Transpose" => Op::Transpose(Vec::new()),
    "Reshape" => Op::Reshape(Vec::new()),
    "Broadcast" => Op::Broadcast(Vec::new()),
};

fn default_op(name: &str) -> Option<&'static Op> {
    OPS.iter().find(|(own, _)| *own == name).map(|(_, op)| op)
}

pub(crate) fn is_elementwise(name: &str) -> bool {
    default_op(name).is_some_and(Op::is_elementwise)
}

pub(crate) fn name_of(op: &Op) -> Option<&'static str> {
    let is_same_kind = |other: &Op| match (op, other) {
        (Op::Unary(a), Op::Unary(b)) => discriminant(a) == discriminant(b),
        (Op::Binary(a), Op::Binary(b)) => a == b,
        (Op::Reduce { kind: a, .. }, Op::Reduce { kind: b, .. }) => a == b,
        _ => discriminant(op) == discriminant(other),
    };
    OPS.iter().find(|(_, other)| is_same_kind(other)).map(|(name, _)| *name)
}

/// `None` for a dynamic shape, which no attribute can hold.
fn attrs_of(op: &Op) -> Option<Attrs> {
    let (attrs, list) = (Attrs::new(), |axes: &[usize]| Attr::Ints(axes.iter().map(|&axis| axis as i64).collect()));
    Some(match op {
        Op::Unary(Unary::Clamp { low, high }) => attrs.with("low", *low).with("high", *high),
        Op::Unary(Unary::LeakyRelu { alpha } | Unary::Elu { alpha }) => attrs.with("alpha", *alpha),
        Op::Reduce { axes, keep_dims, .. } => attrs.with("axes", list(axes)).with("keep_dims", *keep_dims),
        Op::Softmax { axis, beta } => attrs.with("axis", *axis as i64).with("beta", *beta),
        Op::LogSoftmax { axis } | Op::Concat { axis } => attrs.with("axis", *axis as i64),
        Op::Transpose(permutation) => attrs.with("permutation", list(permutation)),
        Op::Reshape(dims) | Op::Broadcast(dims) => {
            attrs.with("shape", Attr::Ints(dims.iter().map(Dim::fixed).collect::<Option<_>>()?))
        }
        _ => attrs,
    })
}

/// A node without results yet, if rules know the op.
pub(crate) fn node_for(op: &Op, operands: Vec<ValueId>) -> Option<Node> {
    Some(Node::new(name_of(op)?, operands).with_attrs(attrs_of(op)?))
}

/// The inverse of [`node_for`]. `None` if an attribute is out of range.
pub(crate) fn op_of(node: &Node) -> Option<Op> {
    let float = |name| node.attrs.float(name).map(|value| value as f32);
    let axis = || usize::try_from(node.attrs.int("axis")?).ok();
    let list = |name| node.attrs.ints(name)?.iter().map(|&n| usize::try_from(n).ok()).collect::<Option<Vec<_>>>();
    let dims = || Some(list("shape")?.into_iter().map(Dim::from).collect());
    Some(match default_op(&node.op)? {
        Op::Unary(Unary::Clamp { .. }) => {
            let (low, high) = (float("low")?, float("high")?);
            (low <= high).then_some(Op::Unary(Unary::Clamp { low, high }))?
        }
        Op::Unary(Unary::LeakyRelu { .. }) => Op::Unary(Unary::LeakyRelu { alpha: float("alpha")? }),
        Op::Unary(Unary::Elu { .. }) => Op::Unary(Unary::Elu { alpha: float("alpha")? }),
        &Op::Reduce { kind, .. } => {
            Op::Reduce { kind, axes: list("axes")?, keep_dims: node.attrs.get("keep_dims") == Some(&Attr::Bool(true)) }
        }
        Op::Softmax { .. } => Op::Softmax { axis: axis()?, beta: float("beta")? },
        Op::LogSoftmax { .. } => Op::LogSoftmax { axis: axis()? },
        Op::Concat { .. } => Op::Concat { axis: axis()? },
        Op::Transpose(_) => Op::Transpose(list("permutation")?),
        Op::Reshape(_) => Op::Reshape(dims()?),
        Op::Broadcast(_) => Op::Broadcast(dims()?),
        plain => plain.clone(),
    })
}

impl Dialect for Core {
    fn name(&self) -> &'static str {
        "core"
    }

    fn ops(&self) -> Vec<&str> {
        OPS.iter().map(|(name, _)| *name).collect()
    }

    fn schema(&self, op: &str) -> Option<OpSchema> {
        use Binary::*;
        let op = default_op(op)?;
        let operands = match op {
            Op::Binary(_) => 2..=2,
            Op::Select => 3..=3,
            Op::Concat { .. } => 1..=usize::MAX,
            _ => 1..=1,
        };
        let commutative =
            matches!(op, Op::Binary(Add | Mul | Max | Min | SquaredDifference | And | Or | Xor | Equal | NotEqual));
        Some(OpSchema { operands, attrs: attrs_of(op)?, commutative, has_effects: false })
    }

    fn define(&self, cx: &mut Lowering<'_>) -> Result<Vec<Val>> {
        let Some(op) = op_of(cx.node) else { unsupported!("{} with these attributes", cx.node.op) };
        let (operands, element) = (cx.operands()?, cx.declared().first().map(|ty| ty.element.clone()));
        require!(element.is_some() || !matches!(op, Op::Cast | Op::Convert), "it needs the type of its result");
        match element {
            Some(element) => Ok(vec![cx.emit_as(op, &operands, element)?]),
            None => cx.emit_all(op, &operands),
        }
    }

    fn select(&self, op: &Op, operands: &[Operand<'_>], results: &[&TensorType]) -> Vec<Selection> {
        let given = Request { op, operands, results }.as_given();
        Vec::from_iter(node_for(op, Vec::new()).map(|node| Selection { op: node.op, attrs: node.attrs, ..given }))
    }

    fn required_version(&self, _: &Graph, _: &Node) -> u32 {
        1
    }

    fn first_release(&self, _: &str, _: u32) -> Option<[u32; 3]> {
        None
    }
}
