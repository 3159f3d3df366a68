//! The layout of a `.tflite` file. Options tables are with their ops.

use inseam_ir::DType;

use crate::flat::*;
use crate::ops;

pub const IDENTIFIER: [u8; 4] = *b"TFL3";
pub const SCHEMA_VERSION: i64 = 3;

macro_rules! tensor_types {
    ($($name:literal $dtype:ident),* $(,)?) => {
        const TYPE_NAMES: &[&str] = &[$($name),*];
        const DTYPES: &[DType] = &[$(DType::$dtype),*];
    };
}

tensor_types! {
    "FLOAT32" F32, "FLOAT16" F16, "INT32" I32, "UINT8" U8, "INT64" I64, "STRING" String, "BOOL" Bool, "INT16" I16,
    "COMPLEX64" C64, "INT8" I8, "FLOAT64" F64, "COMPLEX128" C128, "UINT64" U64, "RESOURCE" Resource,
    "VARIANT" Variant, "UINT32" U32, "UINT16" U16, "INT4" I4, "BFLOAT16" BF16, "INT2" I2, "UINT4" U4,
    "FLOAT8_E4M3FN" F8E4M3, "FLOAT8_E5M2" F8E5M2,
}

pub fn dtype_named(name: &str) -> DType {
    TYPE_NAMES.iter().position(|&other| other == name).map_or(DType::Unknown, |code| DTYPES[code])
}

pub fn type_name(dtype: DType) -> Option<&'static str> {
    DTYPES.iter().position(|&other| other == dtype).map(|code| TYPE_NAMES[code])
}

pub const fn tensor_type(name: &'static str) -> Field {
    choice(name, TYPE_NAMES)
}

pub const MODEL: Layout = &[
    uint("version"),
    tables("operator_codes", OPERATOR_CODE),
    tables("subgraphs", SUBGRAPH),
    string("description"),
    tables("buffers", &[bytes("data"), field("offset", Kind::Position), long("size")]),
    ints("metadata_buffer"),
    tables("metadata", &[string("name"), uint("buffer")]),
    tables("signature_defs", SIGNATURE),
    tables("external_buffer_groups", &[string("name")]),
    tables("external_buffers", &[uint("id"), uint("group"), long("offset"), long("length"), string("packing")]),
];

const OPERATOR_CODE: Layout = &[
    field("deprecated_builtin_code", Kind::Int(I8)),
    string("custom_code"),
    int("version").or(1),
    int("builtin_code"),
];

const PORT: Layout = &[string("name"), uint("tensor_index")];

const SIGNATURE: Layout = &[
    tables("inputs", PORT),
    tables("outputs", PORT),
    string("signature_key"),
    string("deprecated_tag"),
    uint("subgraph_index"),
];

const DEBUG_INDEX: Field = int("debug_metadata_index").or(-1);

const SUBGRAPH: Layout = &[
    tables("tensors", TENSOR),
    ints("inputs"),
    ints("outputs"),
    tables("operators", OPERATOR),
    string("name"),
    DEBUG_INDEX,
];

pub const OPERATOR: Layout = &[
    uint("opcode_index"),
    ints("inputs"),
    ints("outputs"),
    tag("builtin_options_type"),
    field("builtin_options", Kind::Union(|tag| ops::options_layout(ops::Tag::First(tag)))),
    bytes("custom_options").omitted_if_empty(),
    field("custom_options_format", Kind::Int(I8)),
    field("mutating_variable_inputs", Kind::Ints(U8)),
    ints("intermediates").omitted_if_empty(),
    field("large_custom_options_offset", Kind::Position),
    long("large_custom_options_size"),
    tag("builtin_options_2_type"),
    field("builtin_options_2", Kind::Union(|tag| ops::options_layout(ops::Tag::Second(tag)))),
    DEBUG_INDEX,
];

pub const TENSOR: Layout = &[
    ints("shape"),
    tensor_type("type"),
    uint("buffer"),
    string("name"),
    field("quantization", Kind::Table(QUANTIZATION)),
    flag("is_variable"),
    field("sparsity", Kind::Table(SPARSITY)),
    ints("shape_signature"),
    flag("has_rank"),
    tables("variant_tensors", &[ints("shape"), tensor_type("type"), flag("has_rank")]),
    uint("external_buffer"),
];

const QUANTIZATION: Layout = &[
    floats("min"),
    floats("max"),
    floats("scale"),
    longs("zero_point"),
    tag("details_type"),
    field("details", Kind::Union(|tag| variant(QUANTIZATION_DETAILS, tag))),
    int("quantized_dimension"),
];

/// Custom, blockwise and multi-axis.
const QUANTIZATION_DETAILS: &[Layout] = &[
    &[bytes("custom")],
    &[int("scales"), int("zero_points"), int("block_size"), ints("block_shape")],
    &[int("scales"), int("zero_points"), int("block_size"), ints("quantized_dimensions")],
];

const SPARSITY: Layout = &[ints("traversal_order"), ints("block_map"), tables("dim_metadata", SPARSE_LEVEL)];

const SPARSE_LEVEL: Layout = &[
    choice("format", &["DENSE", "SPARSE_CSR"]),
    int("dense_size"),
    tag("array_segments_type"),
    field("array_segments", Kind::Union(|tag| variant(INDEX_VECTORS, tag))),
    tag("array_indices_type"),
    field("array_indices", Kind::Union(|tag| variant(INDEX_VECTORS, tag))),
];

const INDEX_VECTORS: &[Layout] =
    &[&[ints("values")], &[field("values", Kind::Ints(U16))], &[field("values", Kind::Ints(U8))]];

/// TFLite Micro's list of the tensors that are stored as indices into tables.
pub const COMPRESSION: Layout = &[
    int("schema_version").or(1),
    tables("subgraphs", &[tables("lut_tensors", &[int("tensor"), uint("value_buffer"), tag("index_bitwidth")])]),
];

/// Tags count from 1.
fn variant(layouts: &[Layout], tag: u8) -> Layout {
    layouts.get(usize::from(tag).wrapping_sub(1)).copied().unwrap_or_default()
}
