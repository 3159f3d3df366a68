//! Ops that read or write at positions that are data.

use inseam_ir::Granularity;

use super::meaning::fixed;
use super::prelude::*;
use super::reshape::COPIED;
use crate::flat::floats;

pub fn ops() -> Vec<OpDef> {
    let mut ops = reads();
    ops.extend(writes());
    ops
}

fn reads() -> Vec<OpDef> {
    let runs = |r: &Request<'_>| COPIED.admit(&r.x().element) && matches!(r.operands[1].ty.dtype(), I16 | I32 | I64);
    vec![
        op(36, "GATHER", 2..=2, "1.6")
            .options(23, const { &[int("axis"), int("batch_dims")] })
            .versions([
                typed(8, "2.23", FLOAT8),
                typed(7, "2.15", &[I4]),
                when(6, "2.13", |n| n.is(1, &[I16])),
                when(5, "2.5", |n| n.node.int("batch_dims") != 0),
                typed(4, "2.4", &[I16]),
                typed(3, "1.15", &[Bool]),
                typed(2, "1.14", &[I8]),
            ])
            .means(gather)
            .selects(|r| {
                let &Op::Gather { axis, batch_dims } = r.op else { return None };
                Some(r.as_given().with("axis", axis as i64).with("batch_dims", batch_dims as i64))
            })
            .only(runs),
        op(107, "GATHER_ND", 2..=2, "1.14")
            .tag(83)
            .versions([
                typed(6, "2.23", FLOAT8),
                typed(5, "2.16", &[Bool]),
                when(4, "2.13", |n| n.is(1, &[I16])),
                typed(3, "2.5", &[I16]),
                typed(2, "2.3", &[String]),
            ])
            .means(|cx| indexed(cx, Op::GatherNd))
            .selects(|r| (*r.op == Op::GatherNd).then(|| r.as_given()))
            .only(runs),
        op(7, "EMBEDDING_LOOKUP", 2..=2, "1.13")
            .versions([
                when(4, "2.18", |n| n.is(1, &[I4]) || n.operand(1).is_some_and(has_row_scales)),
                when(5, "2.21", |n| n.is(1, &[I2])),
                unused(3, "1.14"),
                unused(2, "1.14"),
            ])
            .means(embedding_lookup)
            .selects(|r| (*r.op == Op::Gather { axis: 0, batch_dims: 0 }).then(|| form().given(1).given(0)))
            .only(|r| {
                let indices = r.operands[1].ty;
                r.x().dtype() == F32 && r.x().rank() >= 2 && indices.dtype() == I32 && indices.rank() == 1
            }),
        op(112, "REVERSE_SEQUENCE", 2..=2, "1.14")
            .options(87, const { &[int("seq_dim"), int("batch_dim")] })
            .means(reverse_sequence),
        op(147, "BUCKETIZE", 1..=1, "2.8").options(115, const { &[floats("boundaries")] }).means(bucketize),
    ]
}

fn writes() -> Vec<OpDef> {
    vec![
        op(122, "SCATTER_ND", 3..=3, "2.1").tag(97).means(scatter_nd).selects(select_scatter_nd),
        op(151, "DYNAMIC_UPDATE_SLICE", 3..=3, "2.9")
            .tag(117)
            .versions([
                typed(6, "2.22", &[BF16]),
                typed(5, "2.21", &[I4]),
                typed(4, "2.20", &[I16]),
                typed(3, "2.19", &[F16]),
                when(2, "2.17", |n| n.is(2, &[I64])),
            ])
            .means(|cx| {
                let data = cx.operand(0).and_then(|data| cx.relabel(data, 0))?;
                let (update, start, element) = (cx.operand(1)?, cx.operand(2)?, cx.element(data));
                let update = cx.relabel_as(update, &element)?;
                cx.emit(Op::UpdateSlice, &[data, update, start])
            })
            .selects(|r| (*r.op == Op::UpdateSlice).then(|| r.as_given()))
            .only(|r| {
                let types = Types(&[F32, Bool, I8, I16, I32, I64], &[I8, I16]);
                types.admit(&r.x().element) && matches!(r.operands[2].ty.dtype(), I32 | I64)
            }),
        op(68, "SPARSE_TO_DENSE", 4..=4, "1.9")
            .options(50, const { &[flag("validate_indices")] })
            .versions([when(3, "1.15", |n| n.is(2, &[I8, U8])), when(2, "1.14", |n| n.is(2, &[I64]))])
            .means(sparse_to_dense),
        op(113, "MATRIX_DIAG", 1..=1, "1.14").tag(88).means(|cx| {
            let diagonal = cx.operand(0)?;
            let length = cx.dims(diagonal)[normalize_axis(-1, cx.rank(diagonal))?].clone();
            let zero = cx.scalar_like(diagonal, 0.0)?;
            on_diagonal(cx, diagonal, zero, fixed(&length)?)
        }),
        op(115, "MATRIX_SET_DIAG", 2..=2, "1.14").tag(90).means(|cx| {
            let (matrices, diagonal) = (cx.operand(0)?, cx.operand(1)?);
            match cx.dims(matrices).last_chunk() {
                Some([rows, columns]) if rows == columns => on_diagonal(cx, diagonal, matrices, fixed(rows)?),
                _ => unsupported!("the diagonal of a matrix that is not square"),
            }
        }),
    ]
}

fn indexed(cx: &mut Lowering<'_>, op: Op) -> Result<Val> {
    let operands = cx.operands()?;
    let y = cx.emit(op, &operands)?;
    cx.relabel(y, 0)
}

fn gather(cx: &mut Lowering<'_>) -> Result<Val> {
    let axis = normalize_axis(cx.node.int("axis"), cx.operand_type(0)?.rank())?;
    let batch_dims = match cx.node.int("batch_dims") {
        from_end @ ..0 => normalize_axis(from_end, cx.operand_type(1)?.rank())?,
        count => count as usize,
    };
    indexed(cx, Op::Gather { axis, batch_dims })
}

fn has_row_scales(ty: &TensorType) -> bool {
    ty.element.granularity() == Some(Granularity::Axis(0))
}

/// A quantized table gives floats if the result asks for them. Only the rows that are read are scaled.
fn embedding_lookup(cx: &mut Lowering<'_>) -> Result<Val> {
    const ROWS: Op = Op::Gather { axis: 0, batch_dims: 0 };
    let (indices, table) = (cx.operand(0)?, cx.operand(1)?);
    let (stored, wanted) = (cx.element(table), cx.result_element(table));
    if stored.dtype == wanted.dtype {
        let rows = cx.emit(ROWS, &[table, indices])?;
        return cx.relabel(rows, 0);
    }
    let symmetric = stored.quantization.as_ref().filter(|q| q.zero_points.iter().all(|&zero_point| zero_point == 0));
    let Some(quantization) = symmetric.filter(|_| stored.dtype.is_signed_integer() && wanted.dtype == F32) else {
        unsupported!("looking up {wanted} in a table of {stored}");
    };
    if !has_row_scales(cx.ty(table)) {
        let rows = cx.emit(ROWS, &[table, indices])?;
        return cx.convert(rows, F32);
    }
    let mut shape = vec![1; cx.rank(table).max(1)];
    shape[0] = quantization.scales.len();
    let scales = cx.constant(Tensor::from_floats(F32, shape, &quantization.scales));
    let table = cx.relabel_as(table, &stored.dtype.into())?;
    let (rows, scales) = (cx.emit(ROWS, &[table, indices])?, cx.emit(ROWS, &[scales, indices])?);
    let rows = cx.cast(rows, F32)?;
    cx.binary(Binary::Mul, rows, scales)
}

/// Position `i` of a sequence of length `n` reads `n − 1 − i` if that is not negative, and else `i`.
fn reverse_sequence(cx: &mut Lowering<'_>) -> Result<Val> {
    let (x, lengths) = (cx.operand(0)?, cx.operand(1)?);
    let (rank, dtype) = (cx.rank(x), cx.ty(lengths).dtype());
    let (batch, time) =
        (normalize_axis(cx.node.int("batch_dim"), rank)?, normalize_axis(cx.node.int("seq_dim"), rank)?);
    require!(batch != time, "the batch and the sequence share an axis");
    let dims = cx.dims(x);
    let positions = cx.iota(dtype, fixed(&dims[time])?, 1)?;
    let lengths = cx.reshape(lengths, [dims[batch].clone(), Dim::Fixed(1)])?;
    let last = cx.with_scalar(Binary::Sub, lengths, 1.0)?;
    let (mirrored, inside) = (cx.binary(Binary::Sub, last, positions)?, cx.binary(Binary::Less, positions, lengths)?);
    let sources = cx.emit(Op::Select, &[inside, mirrored, positions])?;
    let order: Vec<usize> =
        [batch, time].into_iter().chain((0..rank).filter(|&axis| axis != batch && axis != time)).collect();
    let sequences = cx.transpose(x, &order)?;
    let reversed = cx.emit(Op::Gather { axis: 1, batch_dims: 1 }, &[sequences, sources])?;
    let mut back = vec![0; rank];
    order.iter().enumerate().for_each(|(position, &axis)| back[axis] = position);
    let y = cx.transpose(reversed, &back)?;
    cx.relabel(y, 0)
}

/// Counts the boundaries that are not above each element.
fn bucketize(cx: &mut Lowering<'_>) -> Result<Val> {
    let (x, boundaries) = (cx.operand(0)?, cx.node.attrs.floats("boundaries").unwrap_or_default());
    require!(boundaries.is_sorted(), "its boundaries are not in order");
    let (rank, dims) = (cx.rank(x), [cx.dims(x), vec![Dim::Fixed(1)]].concat());
    let dtype = if cx.ty(x).dtype() == F64 { F64 } else { F32 };
    let boundaries = cx.constant(Tensor::from_floats(dtype, vec![boundaries.len()], boundaries));
    let x = cx.cast(x, dtype).and_then(|x| cx.reshape(x, dims))?;
    let passed = cx.binary(Binary::GreaterEqual, x, boundaries).and_then(|passed| cx.cast(passed, I32))?;
    cx.emit(Op::Reduce { kind: Reduction::Sum, axes: vec![rank], keep_dims: false }, &[passed])
}

fn accumulation(dtype: DType) -> Binary {
    if dtype == Bool { Binary::Or } else { Binary::Add }
}

/// Adds stored numbers to zeros.
fn scatter_nd(cx: &mut Lowering<'_>) -> Result<Val> {
    let (indices, updates, dims) = (cx.operand(0)?, cx.operand(1)?, cx.operand_dims(2)?);
    let dtype = cx.ty(updates).dtype();
    let updates = cx.relabel_as(updates, &dtype.into())?;
    let zeros = cx.scalar_like(updates, 0.0).and_then(|zero| cx.broadcast(zero, dims))?;
    let y = cx.emit(Op::ScatterNd { combine: Some(accumulation(dtype)) }, &[zeros, indices, updates])?;
    cx.relabel(y, 0)
}

fn select_scatter_nd(r: &Request<'_>) -> Option<Selection> {
    let Op::ScatterNd { combine } = r.op else { return None };
    let adds_to_zeros =
        *combine == Some(accumulation(r.x().dtype())) && r.operands[0].constant?.uniform_value()? == 0.0;
    let runs = Types(&[F32, Bool, I8, U8, I32, I64], &[]).admit(&r.x().element) && r.operands[1].ty.dtype() == I32;
    (adds_to_zeros && runs && r.operands[2].ty.rank() > 0).then(|| form().given(1).given(2).lengths(r.x().dims()))?
}

fn sparse_to_dense(cx: &mut Lowering<'_>) -> Result<Val> {
    let (indices, dims) = (cx.operand(0)?, cx.operand_dims(1)?);
    let count = cx.dims(indices).first().cloned().unwrap_or(Dim::Fixed(1));
    let indices = cx.reshape(indices, [count.clone(), dims.len().into()])?;
    let values = cx.operand(2).and_then(|values| cx.relabel(values, 0))?;
    let default = cx.operand(3).and_then(|default| cx.relabel(default, 0))?;
    let (values, dense) = (cx.broadcast(values, vec![count])?, cx.broadcast(default, dims)?);
    cx.emit(Op::ScatterNd { combine: None }, &[dense, indices, values])
}

fn on_diagonal(cx: &mut Lowering<'_>, diagonal: Val, elsewhere: Val, size: i64) -> Result<Val> {
    if cx.ty(diagonal).element.is_quantized() {
        unsupported!("a quantized diagonal");
    }
    let (rows, columns) = (cx.iota(I32, size, 2)?, cx.iota(I32, size, 1)?);
    let is_diagonal = cx.binary(Binary::Equal, rows, columns)?;
    let dims = [cx.dims(diagonal), vec![Dim::Fixed(1)]].concat();
    let diagonal = cx.reshape(diagonal, dims)?;
    cx.emit(Op::Select, &[is_diagonal, diagonal, elsewhere])
}
