//! StableHLO ops. The runtime has kernels for few of them, so none is ever selected.

use super::binary::combine;
use super::prelude::*;
use crate::flat::{self, Kind, bytes, field, long, longs, string};

const BODY: Field = int("body_subgraph_index");
const PRECISION: Field = field("precision_config", Kind::Ints(flat::U32));

const CONVOLUTION: Layout = &[
    longs("window_strides"),
    longs("padding"),
    longs("lhs_dilation"),
    longs("rhs_dilation"),
    field("window_reversal", Kind::Ints(flat::U8)),
    long("input_batch_dimension"),
    long("input_feature_dimension"),
    longs("input_spatial_dimensions"),
    long("kernel_input_feature_dimension"),
    long("kernel_output_feature_dimension"),
    longs("kernel_spatial_dimensions"),
    long("output_batch_dimension"),
    long("output_feature_dimension"),
    longs("output_spatial_dimensions"),
    long("feature_group_count"),
    long("batch_group_count"),
    PRECISION,
];

const CUSTOM_CALL: Layout = &[
    string("call_target_name"),
    flag("has_side_effect"),
    string("backend_config"),
    int("api_version"),
    ints("called_computations"),
    bytes("custom_attributes"),
];

const SCATTER: Layout = &[
    flag("indices_are_sorted"),
    longs("update_window_dims"),
    longs("inserted_window_dims"),
    longs("scatter_dims_to_operand_dims"),
    long("index_vector_dim"),
    flag("unique_indices"),
    int("update_computation_subgraph_index"),
];

const GATHER: Layout = &[
    longs("offset_dims"),
    longs("collapsed_slice_dims"),
    longs("start_index_map"),
    long("index_vector_dim"),
    longs("slice_sizes"),
    flag("indices_are_sorted"),
];

const DOT_GENERAL: Layout = &[
    longs("lhs_batching_dimensions"),
    longs("rhs_batching_dimensions"),
    longs("lhs_contracting_dimensions"),
    longs("rhs_contracting_dimensions"),
    PRECISION,
];

const REDUCE_WINDOW: Layout = &[
    longs("window_dimensions"),
    longs("window_strides"),
    longs("base_dilations"),
    longs("window_dilations"),
    longs("padding"),
    BODY,
];

const COMPARE: Layout = &[
    field("comparison_direction", Kind::Enum(flat::U32, &["EQ", "NE", "GE", "GT", "LE", "LT"])),
    field("compare_type", Kind::Enum(flat::U32, &["NOTYPE", "FLOAT", "FLOAT_TOTAL_ORDER", "SIGNED", "UNSIGNED"])),
];

const WINDOW_FUNCTION: Layout = &[field(
    "reduce_function",
    Kind::Enum(flat::I32, &["UNSUPPORTED", "ADD", "MUL", "MINIMUM", "MAXIMUM", "ALL", "ANY"]),
)];

pub fn ops() -> Vec<OpDef> {
    [elementwise(), plain(), with_bodies()].into_iter().flatten().collect()
}

fn elementwise() -> Vec<OpDef> {
    let unary = |code, name, core| op(code, name, 1..=1, "").means(move |cx| cx.computed(Op::Unary(core)));
    let binary = |code, name, since, core| op(code, name, 2..=2, since).means(move |cx| combine(cx, core));
    vec![
        unary(162, "STABLEHLO_LOGISTIC", Unary::Logistic),
        unary(175, "STABLEHLO_ABS", Unary::Abs),
        unary(177, "STABLEHLO_COSINE", Unary::Cos),
        unary(178, "STABLEHLO_EXPONENTIAL", Unary::Exp),
        unary(179, "STABLEHLO_FLOOR", Unary::Floor),
        unary(180, "STABLEHLO_LOG", Unary::Log),
        unary(182, "STABLEHLO_NEGATE", Unary::Neg),
        unary(186, "STABLEHLO_RSQRT", Unary::Rsqrt),
        unary(189, "STABLEHLO_TANH", Unary::Tanh),
        binary(163, "STABLEHLO_ADD", "2.16", Binary::Add),
        binary(164, "STABLEHLO_DIVIDE", "", Binary::Div),
        binary(165, "STABLEHLO_MULTIPLY", "2.16", Binary::Mul),
        binary(166, "STABLEHLO_MAXIMUM", "2.16", Binary::Max),
        binary(176, "STABLEHLO_AND", "2.17", Binary::And),
        binary(181, "STABLEHLO_MINIMUM", "2.16", Binary::Min),
        binary(183, "STABLEHLO_OR", "", Binary::Or),
        binary(184, "STABLEHLO_POWER", "", Binary::Pow),
        binary(188, "STABLEHLO_SUBTRACT", "", Binary::Sub),
        binary(207, "STABLEHLO_SHIFT_LEFT", "2.17", Binary::ShiftLeft).options2(22, &[]),
    ]
}

fn plain() -> Vec<OpDef> {
    vec![
        op(167, "STABLEHLO_RESHAPE", 1..=1, ""),
        op(168, "STABLEHLO_CLAMP", 3..=3, ""),
        op(169, "STABLEHLO_CONCATENATE", 1..=MANY, "").options2(1, const { &[long("dimension")] }),
        op(170, "STABLEHLO_BROADCAST_IN_DIM", 1..=1, "").options2(2, const { &[longs("broadcast_dimensions")] }),
        op(171, "STABLEHLO_CONVOLUTION", 2..=2, "").options2(4, CONVOLUTION),
        op(172, "STABLEHLO_SLICE", 1..=1, "")
            .options2(3, const { &[longs("start_indices"), longs("limit_indices"), longs("strides")] }),
        op(185, "STABLEHLO_REMAINDER", 2..=2, ""),
        op(187, "STABLEHLO_SELECT", 3..=3, ""),
        op(191, "STABLEHLO_COMPARE", 2..=2, "").options2(8, COMPARE),
        op(192, "STABLEHLO_CONVERT", 1..=1, ""),
        op(193, "STABLEHLO_DYNAMIC_SLICE", 1..=MANY, "").options2(9, const { &[longs("slice_sizes")] }),
        op(194, "STABLEHLO_DYNAMIC_UPDATE_SLICE", 2..=MANY, ""),
        op(195, "STABLEHLO_PAD", 2..=2, "2.16").options2(
            10,
            const { &[longs("edge_padding_low"), longs("edge_padding_high"), longs("interior_padding")] },
        ),
        op(196, "STABLEHLO_IOTA", 0..=0, "").options2(11, const { &[long("iota_dimension")] }),
        op(197, "STABLEHLO_DOT_GENERAL", 2..=2, "").options2(12, DOT_GENERAL),
        op(201, "STABLEHLO_GATHER", 2..=2, "2.16").options2(16, GATHER),
        op(202, "STABLEHLO_TRANSPOSE", 1..=1, "").options2(17, const { &[longs("permutation")] }),
        op(204, "STABLEHLO_RNG_BIT_GENERATOR", 1..=1, "2.15")
            .options2(19, const { &[choice("algorithm", &["DEFAULT", "PHILOX", "THREEFRY"])] }),
        op(205, "REDUCE_WINDOW", 5..=5, "2.15").options2(20, WINDOW_FUNCTION),
        op(208, "STABLEHLO_CBRT", 1..=1, "2.17"),
    ]
}

fn with_bodies() -> Vec<OpDef> {
    vec![
        op(173, "STABLEHLO_CUSTOM_CALL", 0..=MANY, "")
            .options2(5, CUSTOM_CALL)
            .regions(&["called_computations"])
            .effects(),
        op(174, "STABLEHLO_REDUCE", 2..=MANY, "")
            .options2(6, const { &[longs("dimensions"), BODY] })
            .regions(&[BODY.name]),
        op(190, "STABLEHLO_SCATTER", 3..=MANY, "2.15")
            .options2(7, SCATTER)
            .regions(&["update_computation_subgraph_index"]),
        op(198, "STABLEHLO_REDUCE_WINDOW", 2..=MANY, "2.16").options2(13, REDUCE_WINDOW).regions(&[BODY.name]),
        op(199, "STABLEHLO_SORT", 1..=MANY, "")
            .options2(14, const { &[long("dimension"), flag("is_stable"), int("comparator_subgraph_index")] })
            .regions(&["comparator_subgraph_index"]),
        op(209, "STABLEHLO_CASE", 1..=MANY, "2.17")
            .options2(23, const { &[ints("branch_subgraph_indices")] })
            .regions(&["branch_subgraph_indices"]),
    ]
}
