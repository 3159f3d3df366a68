//! Flex ops that mean what a builtin op does.

use inseam_ir::{Attr, Attrs, Node};

use super::{flex, flex_name};
use crate::Tflite;
use crate::ops::prelude::*;

macro_rules! equals {
    ($($($flex:ident)|+ => $builtin:ident),* $(,)?) => {
        &[$($((flex_name!($flex), stringify!($builtin))),+),*]
    };
}

/// Their operands are the same, and so are the names of their options, but for those that [`options`] adds.
const EQUALS: &[(&str, &str)] = equals! {
    Abs => ABS, Ceil => CEIL, Cos => COS, Elu => ELU, Exp => EXP, Floor => FLOOR, LeakyRelu => LEAKY_RELU, Log => LOG,
    LogicalNot => LOGICAL_NOT, Neg => NEG, Relu => RELU, Relu6 => RELU6, Round => ROUND, Rsqrt => RSQRT,
    Sigmoid => LOGISTIC, Sign => SIGN, Sin => SIN, Sqrt => SQRT, Square => SQUARE, Tanh => TANH, Cast => CAST,
    Add | AddV2 | BiasAdd => ADD, AddN => ADD_N, Div | RealDiv => DIV, FloorDiv => FLOOR_DIV,
    FloorMod => FLOOR_MOD, Maximum => MAXIMUM, Minimum => MINIMUM, Mul => MUL, Pow => POW, Sub => SUB,
    SquaredDifference => SQUARED_DIFFERENCE, BitwiseXor => BITWISE_XOR, LogicalAnd => LOGICAL_AND,
    LogicalOr => LOGICAL_OR, Equal => EQUAL, NotEqual => NOT_EQUAL, Greater => GREATER, GreaterEqual => GREATER_EQUAL,
    Less => LESS, LessEqual => LESS_EQUAL, Select => SELECT, SelectV2 => SELECT_V2,
    All => REDUCE_ALL, Any => REDUCE_ANY, Max => REDUCE_MAX, Mean => MEAN, Min => REDUCE_MIN, Prod => REDUCE_PROD,
    Sum => SUM, ArgMax => ARG_MAX, ArgMin => ARG_MIN, Cumsum => CUMSUM, TopKV2 => TOPK_V2, Softmax => SOFTMAX,
    LogSoftmax => LOG_SOFTMAX, BatchMatMul | BatchMatMulV2 | BatchMatMulV3 | MatMul => BATCH_MATMUL,
    BroadcastTo => BROADCAST_TO, ExpandDims => EXPAND_DIMS, Reshape => RESHAPE, Squeeze => SQUEEZE, Tile => TILE,
    Transpose => TRANSPOSE, ReverseV2 => REVERSE_V2, Slice => SLICE, StridedSlice => STRIDED_SLICE, Split => SPLIT,
    SplitV => SPLIT_V, Pack => PACK, Unpack => UNPACK, ConcatV2 => CONCATENATION, Pad => PAD, PadV2 => PADV2,
    MirrorPad => MIRROR_PAD, DepthToSpace => DEPTH_TO_SPACE, SpaceToDepth => SPACE_TO_DEPTH,
    BatchToSpaceND => BATCH_TO_SPACE_ND, SpaceToBatchND => SPACE_TO_BATCH_ND, GatherV2 => GATHER, GatherNd => GATHER_ND,
    ScatterNd => SCATTER_ND, OneHot => ONE_HOT, Fill => FILL, Range => RANGE, Shape => SHAPE, ZerosLike => ZEROS_LIKE,
    ResizeBilinear => RESIZE_BILINEAR, ResizeNearestNeighbor => RESIZE_NEAREST_NEIGHBOR,
};

pub fn ops() -> Vec<OpDef> {
    EQUALS.iter().map(|&(name, builtin)| flex(name, move |cx, attrs| as_builtin(cx, builtin, attrs))).collect()
}

fn as_builtin(cx: &mut Lowering<'_>, builtin: &str, attrs: &Attrs) -> Result<Vec<Val>> {
    let (mut operands, mut node) = (cx.node.operands().len(), Node { op: builtin.into(), ..Node::default() });
    for (name, default) in crate::ops::named(builtin).iter().flat_map(|def| def.defaults.iter()) {
        let own = attrs.get(name).filter(|own| std::mem::discriminant(*own) == std::mem::discriminant(default));
        node.attrs.set(name.clone(), own.unwrap_or(default).clone());
    }
    if ["CONCATENATION", "GATHER"].contains(&builtin) {
        operands = operands.saturating_sub(1);
        node.attrs.set("axis", cx.operand_int(operands)?);
    }
    options(cx, builtin, attrs).into_iter().for_each(|(name, value)| node.attrs.set(name, value));
    (node.inputs, node.outputs) = (cx.node.inputs[..operands].to_vec(), cx.node.outputs.clone());
    cx.define_as(&Tflite, &node)
}

/// The options that have other names or other defaults.
fn options(cx: &Lowering<'_>, builtin: &str, attrs: &Attrs) -> Vec<(&'static str, Attr)> {
    let or = |name: &str, default: Attr| attrs.get(name).cloned().unwrap_or(default);
    let (operands, results) = (cx.node.operands().len() as i64, cx.node.outputs.len() as i64);
    let result_type = || cx.declared().first().and_then(|ty| crate::type_name(ty.dtype())).unwrap_or_default().into();
    match builtin {
        "LEAKY_RELU" => vec![("alpha", or("alpha", 0.2f32.into()))],
        "SOFTMAX" => vec![("beta", 1.0f32.into())],
        "ONE_HOT" => vec![("axis", or("axis", (-1).into()))],
        "SPLIT" | "SPLIT_V" => vec![("num_splits", results.into())],
        "PACK" => vec![("values_count", operands.into())],
        "ARG_MAX" | "ARG_MIN" => vec![("output_type", result_type())],
        "SHAPE" => vec![("out_type", result_type())],
        "BATCH_MATMUL" => [("adj_x", "transpose_a"), ("adj_y", "transpose_b")]
            .map(|(name, other)| (name, or(name, or(other, false.into()))))
            .into(),
        _ => Vec::new(),
    }
}
