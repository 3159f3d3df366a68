//! Sparse constants, as `tfl.pseudo_sparse_const`.

use inseam_ir::limits::MAX_EXPANDED_BYTES;
use inseam_ir::{Attr, Attrs, Bytes, Node, Tensor, Value};

use crate::annotations::Annotated;
use crate::conventions::{dicts, list_of, merged};
use crate::error::{Result, error};
use crate::{attribute, constant, verbatim};

pub const OP: &str = "tfl.pseudo_sparse_const";
const SPARSITY: &str = "sparsity";
/// In the description of a sparse tensor: the types of its index vectors, where they are not the narrowest.
const INDEX_TYPES: &str = "index_types";
/// In such a description: the file has no list of blocks, rather than an empty one.
const NO_BLOCK_MAP: &str = "no_block_map";
const START: &str = "#tfl.sparsity_parameter<";
const VECTORS: [(&str, &str, &str); 2] =
    [("segments", "array_segments", "array_segments_type"), ("indices", "array_indices", "array_indices_type")];

/// The attributes of the op for a sparse constant. Takes from the tensor's `fields` what those say.
pub fn write(value: &Value, stored: &Bytes, fields: &mut Attrs) -> Option<Attrs> {
    let (table, dtype) = (fields.dict(SPARSITY)?, value.ty.dtype());
    let size = Some(dtype.bits() / 8).filter(|&size| size > 0 && !value.ty.element.is_quantized())?;
    let data = Tensor::from_bytes(dtype, vec![stored.len() / size], stored.clone())?;
    let (mut levels, mut index_types) = (Vec::new(), Vec::new());
    for level in dicts(table.get("dim_metadata")) {
        let (format, size) = (level.str("format").unwrap_or("DENSE"), level.int("dense_size").unwrap_or(0));
        let [segments, indices] = VECTORS.map(|(_, vector, tag)| {
            index_types.extend(level.int(tag));
            level.dict(vector).and_then(|vector| vector.ints("values")).unwrap_or_default().to_vec()
        });
        levels
            .push(format!("<format = {format}, dense_size = {size}, segments = {segments:?}, indices = {indices:?}>"));
    }
    let [order, blocks] = ["traversal_order", "block_map"].map(|key| table.ints(key).unwrap_or_default());
    let text =
        format!("{START}traversal_order = {order:?}, block_map = {blocks:?}, dim_metadata = {}>", levels.join(", "));
    let no_block_map = table.get("block_map").is_none();
    let says_all = |types: &[i64]| parameter(&text, types, no_block_map).is_some_and(|read| read == *table);
    if !says_all(&[]) {
        says_all(&index_types).then_some(())?;
        fields.set(INDEX_TYPES, index_types);
    }
    if no_block_map {
        fields.set(NO_BLOCK_MAP, true);
    }
    fields.remove(SPARSITY);
    let dense = attribute::read(&constant::write(&Value { def: constant::zeros(&value.ty), ..value.clone() }));
    Some(Attrs::new().with("compressed_data", data).with("s_param", verbatim(text)).with("value", dense))
}

/// The stored data of the constant that `node` is. Completes the tensor's `fields`.
pub fn read(node: &Node, fields: &mut Attrs) -> Result<Bytes> {
    let attrs = merged(node.attrs.clone(), node.annotations().unwrap_or(&Attrs::new()));
    let (index_types, no_block_map) = (fields.remove(INDEX_TYPES), fields.remove(NO_BLOCK_MAP).is_some());
    let index_types = if let Some(Attr::Ints(types)) = &index_types { &types[..] } else { &[] };
    let table = attrs
        .get("s_param")
        .and_then(attribute::as_verbatim)
        .and_then(|text| parameter(text, index_types, no_block_map));
    fields.set(SPARSITY, table.ok_or_else(|| error!("`s_param` must be a well-formed `{START}…>`"))?);
    let data = match attrs.get("compressed_data").map(attribute::write) {
        Some(inseam_mlir_text::Attribute::Dense(dense)) => dense.expanded(MAX_EXPANDED_BYTES),
        _ => None,
    };
    data.ok_or_else(|| error!("`compressed_data` must be a dense constant"))
}

/// The sparsity table of a file.
fn parameter(text: &str, index_types: &[i64], no_block_map: bool) -> Option<Attrs> {
    let (head, levels) = text.strip_prefix(START)?.strip_suffix('>')?.split_once("dim_metadata")?;
    let levels = levels.trim_start().strip_prefix('=')?.replace('<', "{").replace('>', "}");
    let levels = levels.replace("DENSE", "false").replace("SPARSE_CSR", "true");
    let written = attribute::read_struct(&format!("{head} dim_metadata = [{levels}]"))?;
    let mut index_types = index_types.iter().copied();
    let mut level = |written: Attrs| {
        let mut level = Attrs::new();
        written.int("dense_size").filter(|&size| size != 0).into_iter().for_each(|size| level.set("dense_size", size));
        for (key, vector, tag) in VECTORS.into_iter().filter(|_| written.bool("format") == Some(true)) {
            let values = written.ints(key)?;
            let narrowest =
                [(3, 1 << 8), (2, 1 << 16)].into_iter().find(|(_, end)| values.iter().all(|value| value < end));
            level.set("format", "SPARSE_CSR");
            level.set(tag, index_types.next().unwrap_or(narrowest.map_or(1, |(tag, _)| tag)));
            level.set(vector, Attrs::new().with("values", values.to_vec()));
        }
        Some(level)
    };
    let levels = dicts(written.get("dim_metadata")).into_iter().map(&mut level).collect::<Option<Vec<_>>>()?;
    let mut table = Attrs::new().with("traversal_order", written.get("traversal_order")?.clone());
    let blocks = written.ints("block_map")?;
    if !(no_block_map && blocks.is_empty()) {
        table.set("block_map", blocks.to_vec());
    }
    Some(table.with("dim_metadata", list_of(levels)))
}
