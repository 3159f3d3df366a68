//! The ways in which a file stores a constant other than as plain dense data.

use std::sync::Arc;

use inseam_ir::limits::MAX_EXPANDED_BYTES;
use inseam_ir::{Attr, Attrs, Bytes, Constant, DType, DecodeError, Decoder, TensorType, Value};

use crate::error::{Result, unwritable};

pub const SPARSITY: &str = "sparsity";
pub const EXTERNAL: &str = "external_buffer";
/// Not a field of the file: the entry for a tensor in TFLite Micro's compression metadata.
pub const LOOKUP: &str = "lookup";

/// Each encoding that needs a description, with the entry of a tensor's table that holds it.
const DESCRIPTIONS: [(&str, &str); 3] = [("sparse", SPARSITY), ("external", EXTERNAL), ("compressed", LOOKUP)];

/// The constant that a tensor's table and buffer describe.
pub fn constant(table: &Attrs, dtype: DType, bytes: Bytes) -> Constant {
    let decoder: Option<Arc<dyn Decoder>> = if table.get(EXTERNAL).is_some() {
        Some(Arc::new(Opaque { encoding: "external", reason: "the data is in another file" }))
    } else if table.get(LOOKUP).is_some() {
        Some(Arc::new(Opaque { encoding: "compressed", reason: "the data is compressed, and has to stay so" }))
    } else if let Some(sparsity) = table.dict(SPARSITY) {
        Some(Arc::new(Sparse(sparsity.clone())))
    } else {
        is_packed(dtype).then(|| Arc::new(Packed) as _)
    };
    Constant { bytes, decoder }
}

/// The bytes to store for a constant. Drops from `table` the description of any encoding that no longer applies.
pub fn stored(value: &Value, constant: &Constant, table: &mut Attrs) -> Result<Bytes> {
    let encoding = constant.decoder.as_ref().map(|decoder| decoder.encoding());
    let dtype = value.ty.dtype();
    let mut as_it_is = encoding == Some("packed") && is_packed(dtype);
    for (described, entry) in DESCRIPTIONS {
        if encoding == Some(described) {
            as_it_is = table.get(entry).is_some();
        } else {
            table.remove(entry);
        }
    }
    if as_it_is {
        return Ok(constant.bytes.clone());
    }
    let tensor = constant.to_tensor(&value.ty).map_err(|error| unwritable!("{error}"))?;
    Ok(if is_packed(dtype) { pack(tensor.bytes(), dtype.bits()) } else { tensor.bytes().clone() })
}

/// How many bytes a constant of this type takes in a file, unless it is sparse or compressed.
pub fn stored_size(ty: &TensorType) -> Option<usize> {
    Some(ty.element_count()?.checked_mul(ty.dtype().bits())?.div_ceil(8))
}

fn is_packed(dtype: DType) -> bool {
    (1..8).contains(&dtype.bits())
}

/// The first element takes the lowest bits.
fn pack(elements: &[u8], bits: usize) -> Bytes {
    let mask = (1 << bits) - 1;
    elements.chunks(8 / bits).map(|group| group.iter().rev().fold(0, |byte, item| byte << bits | item & mask)).collect()
}

fn unpack(stored: &[u8], dtype: DType) -> Vec<u8> {
    let spare = 8 - dtype.bits();
    let widen = |top: u8| if dtype.is_signed_integer() { (top as i8 >> spare) as u8 } else { top >> spare };
    let elements = |&byte: &u8| (0..8).step_by(dtype.bits()).map(move |shift| widen(byte >> shift << spare));
    stored.iter().flat_map(elements).collect()
}

#[derive(Debug)]
struct Packed;

impl Decoder for Packed {
    fn encoding(&self) -> &'static str {
        "packed"
    }

    fn decode(&self, stored: &Bytes, ty: &TensorType) -> std::result::Result<Bytes, DecodeError> {
        let mut elements = unpack(stored, ty.dtype());
        elements.truncate(ty.element_count().unwrap_or(0));
        Ok(elements.into())
    }
}

#[derive(Debug)]
struct Opaque {
    encoding: &'static str,
    reason: &'static str,
}

impl Decoder for Opaque {
    fn encoding(&self) -> &'static str {
        self.encoding
    }

    fn decode(&self, _: &Bytes, _: &TensorType) -> std::result::Result<Bytes, DecodeError> {
        Err(DecodeError(self.reason.into()))
    }
}

/// Holds the tensor's sparsity table.
#[derive(Debug)]
struct Sparse(Attrs);

/// One step of the walk over a sparse tensor: an axis, or the positions within a block along an axis.
struct Level<'a> {
    length: usize,
    stride: usize,
    /// For each position of the levels before, the range of `indices` that is stored. `None` if all are.
    segments: Option<&'a [i64]>,
    indices: &'a [i64],
}

impl Decoder for Sparse {
    fn encoding(&self) -> &'static str {
        "sparse"
    }

    fn decode(&self, stored: &Bytes, ty: &TensorType) -> std::result::Result<Bytes, DecodeError> {
        self.densify(stored, ty).ok_or_else(|| DecodeError(format!("the sparse data does not fit {ty}")))
    }
}

impl Sparse {
    fn densify(&self, stored: &Bytes, ty: &TensorType) -> Option<Bytes> {
        let size = ty.dtype().size();
        let total = ty.byte_size().filter(|total| (1..=MAX_EXPANDED_BYTES).contains(total))?;
        let elements = if is_packed(ty.dtype()) { unpack(stored, ty.dtype()).into() } else { stored.clone() };
        let levels = self.levels(&ty.shape()?)?;
        let mut dense = vec![0; total];
        let mut pending = elements.chunks_exact(size);
        walk(&levels, 0, 0, &mut |offset| {
            dense.get_mut(offset * size..)?.get_mut(..size)?.copy_from_slice(pending.next()?);
            Some(())
        })?;
        Some(dense.into())
    }

    fn levels(&self, shape: &[usize]) -> Option<Vec<Level<'_>>> {
        const MAX_LEVELS: usize = 32;
        let (order, blocked) = (self.0.ints("traversal_order")?, self.0.ints("block_map").unwrap_or_default());
        let tables: Vec<&Attrs> = (self.0.list("dim_metadata")?.iter())
            .filter_map(|table| if let Attr::Dict(table) = table { Some(table) } else { None })
            .collect();
        let count = shape.len() + blocked.len();
        if count > MAX_LEVELS || order.len() != count || tables.len() != count {
            return None;
        }
        let level_of = |axis: usize| order.iter().position(|&other| other == axis as i64);
        (0..count).try_for_each(|axis| level_of(axis).map(drop))?;

        let mut axes: Vec<(usize, usize)> = shape.iter().copied().zip(inseam_ir::row_major_strides(shape)).collect();
        for (block, &axis) in blocked.iter().enumerate() {
            let size = usize::try_from(tables[level_of(shape.len() + block)?].int("dense_size")?).ok()?;
            let (length, stride) = *axes.get(axis as usize).filter(|(length, _)| length.is_multiple_of(size))?;
            axes[axis as usize] = (length / size, stride * size);
            axes.push((size, stride));
        }
        let levels = order.iter().zip(tables).map(|(&axis, table)| {
            let (length, stride) = axes[axis as usize];
            let values = |name| table.dict(name).and_then(|vector| vector.ints("values")).unwrap_or_default();
            let segments = table.get("format").map(|_| values("array_segments"));
            let ordered = segments.is_none_or(<[i64]>::is_sorted);
            ordered.then(|| Level { length, stride, segments, indices: values("array_indices") })
        });
        levels.collect()
    }
}

/// Visits the offset of each stored element. `position` numbers the stored positions of the levels before.
fn walk(
    levels: &[Level<'_>],
    position: usize,
    offset: usize,
    visit: &mut dyn FnMut(usize) -> Option<()>,
) -> Option<()> {
    let Some((level, deeper)) = levels.split_first() else { return visit(offset) };
    let Some(segments) = level.segments else {
        let first = position.checked_mul(level.length)?;
        return (0..level.length).try_for_each(|i| walk(deeper, first + i, offset + i * level.stride, visit));
    };
    (*segments.get(position)? as usize..*segments.get(position + 1)? as usize).try_for_each(|stored| {
        let index = Some(*level.indices.get(stored)? as usize).filter(|&index| index < level.length)?;
        walk(deeper, stored, offset + index * level.stride, visit)
    })
}
