//! The type rule of each core op. Kernels rely on what is checked here.

use inseam_ir::limits::MAX_RANK;
use inseam_ir::{DType, Dim, Element, Few, Granularity, TensorType};

use crate::{Op, PadMode, Result, SliceAxis, Undefined, Varying, WindowAxis, require, unsupported};

/// Counts a negative axis from the end.
pub fn normalize_axis(axis: i64, rank: usize) -> Result<usize> {
    let from_start = if axis < 0 { axis + rank as i64 } else { axis };
    require!((0..rank as i64).contains(&from_start), "axis {axis} is out of range for rank {rank}");
    Ok(from_start as usize)
}

/// The permutation that undoes this one.
pub fn inverse(permutation: &[usize]) -> Vec<usize> {
    let mut inverse = vec![0; permutation.len()];
    permutation.iter().enumerate().for_each(|(position, &axis)| inverse[axis] = position);
    inverse
}

/// The shape to which two shapes broadcast.
pub fn broadcast_dims(a: &[Dim], b: &[Dim]) -> Result<Vec<Dim>> {
    let rank = a.len().max(b.len());
    let at =
        |dims: &[Dim], axis: usize| (axis + dims.len()).checked_sub(rank).map_or(Dim::Fixed(1), |i| dims[i].clone());
    let merged = (0..rank).map(|axis| match (at(a, axis), at(b, axis)) {
        (Dim::Fixed(1), other) | (other, Dim::Fixed(1)) => Ok(other),
        (x, y) if x == y => Ok(x),
        (Dim::Fixed(_), Dim::Fixed(_)) => {
            Err(Undefined::Invalid(format!("shapes {} and {} do not broadcast", show(a), show(b))))
        }
        (fixed @ Dim::Fixed(_), _) | (_, fixed @ Dim::Fixed(_)) => Ok(fixed),
        (x, y) => Ok(x.broadcast(&y)),
    });
    merged.collect()
}

fn show(dims: &[Dim]) -> String {
    format!("[{}]", dims.iter().map(Dim::to_string).collect::<Vec<_>>().join(", "))
}

/// `element` is the result's element type, if the caller chooses it.
pub(crate) fn result_types(op: &Op, operands: &[&TensorType], element: Option<Element>) -> Result<Few<TensorType>> {
    require!(arity(op).contains(&operands.len()), "{op:?} cannot take {} operands", operands.len());
    if operands.iter().any(|ty| ty.element.granularity() == Some(Granularity::Other)) {
        unsupported!("quantization that is neither per tensor nor per axis");
    }
    match op {
        Op::Routine(routine) => routine.0.result_types(operands).map(Few::from),
        Op::Varying(op) => {
            let list = || TensorType::new(DType::I32, [Dim::Unknown]);
            Ok(Few::from(match op {
                Varying::NonZero => vec![TensorType::new(DType::I64, [Dim::Unknown, operands[0].rank().into()])],
                Varying::Iota => vec![list()],
                Varying::Sort => vec![operands[0].clone(), operands[0].with_element(DType::I32)],
                Varying::Suppress => vec![list(), TensorType::scalar(DType::I32)],
            }))
        }
        Op::TopK { k } => {
            let Some((last, leading)) = operands[0].dims().split_last() else { unsupported!("the top of a scalar") };
            require!(last.fixed().is_none_or(|length| *k as i64 <= length), "cannot take the top {k} of {last}");
            let values = operands[0].with_dims(leading.iter().cloned().chain([Dim::from(*k)]));
            Ok(Few::from([values.clone(), values.with_element(DType::I32)]))
        }
        _ => {
            // Most ops keep the shape of their first operand, which is then shared and not built again.
            let shaped = match (op, operands) {
                (Op::Unary(_) | Op::Cast | Op::Convert, [x]) if x.is_ranked() => (*x).clone(),
                (Op::Binary(_), [x, y]) if x.is_ranked() && x.dims().ends_with(y.dims()) => (*x).clone(),
                _ => TensorType::new(DType::F32, result_dims(op, operands)?),
            };
            let dims = shaped.dims();
            if dims.len() > MAX_RANK {
                unsupported!("a result with {} axes, where the limit is {MAX_RANK}", dims.len());
            }
            require!(dims.iter().filter_map(Dim::fixed).all(|length| length >= 0), "{} is no shape", show(dims));
            let ty = shaped.with_element(result_element(op, operands, dims, element)?);
            require!(ty.byte_size().is_some() || ty.shape().is_none(), "{ty} is too large");
            Ok(Few::from_iter([ty]))
        }
    }
}

fn arity(op: &Op) -> std::ops::RangeInclusive<usize> {
    match op {
        Op::Dims(_) => 0..=0,
        Op::Varying(Varying::Suppress) => 5..=5,
        Op::Binary(_) | Op::Gather { .. } | Op::GatherNd | Op::Pad { mode: PadMode::Constant, .. } => 2..=2,
        Op::Select | Op::ScatterNd { .. } | Op::UpdateSlice => 3..=3,
        Op::MatMul { .. } | Op::Conv { .. } | Op::ConvTranspose { .. } => 2..=3,
        Op::Concat { .. } => 1..=usize::MAX,
        Op::Routine(_) => 0..=usize::MAX,
        _ => 1..=1,
    }
}

fn result_element(op: &Op, operands: &[&TensorType], dims: &[Dim], chosen: Option<Element>) -> Result<Element> {
    let copied: &[&TensorType] = match op {
        Op::Select => &operands[1..],
        Op::Gather { .. } | Op::GatherNd => &operands[..1],
        Op::UpdateSlice => &operands[..2],
        Op::ScatterNd { .. } => &[operands[0], operands[2]],
        _ if op.is_movement() => operands,
        _ => return computed_element(op, operands, chosen),
    };
    let source = copied[0];
    for other in copied {
        require!(other.element == source.element, "cannot mix {} and {}", source.element, other.element);
    }
    let Some(element) = source.element.with_axis_moved(|axis| moved_axis(op, source.dims(), dims, axis)) else {
        unsupported!("moving data along the axis of its scales");
    };
    require!(chosen.as_ref().is_none_or(|chosen| *chosen == element), "moving data cannot change its type, {element}");
    Ok(element)
}

/// Where an axis with a scale for each position ends up, if the op keeps it whole.
fn moved_axis(op: &Op, from: &[Dim], to: &[Dim], axis: usize) -> Option<usize> {
    let length = from.get(axis)?;
    match op {
        Op::Transpose(permutation) => permutation.iter().position(|&source| source == axis),
        Op::Reshape(_) => {
            (0..to.len()).find(|&i| to[i] == *length && Dim::product(&to[..i]) == Dim::product(&from[..axis]))
        }
        Op::Slice(ranges) => ranges[axis].is_whole(length).then_some(axis),
        _ => None,
    }
}

fn computed_element(op: &Op, operands: &[&TensorType], chosen: Option<Element>) -> Result<Element> {
    if let (Op::Binary(_), [a, b]) = (op, operands) {
        require!(a.dtype() == b.dtype(), "cannot combine {} with {}", a.dtype(), b.dtype());
    }
    let natural = match op {
        Op::Binary(op) if op.is_comparison() => DType::Bool.into(),
        Op::ArgExtreme { .. } | Op::Dims(_) => DType::I32.into(),
        _ => operands[0].element.clone(),
    };
    let element = chosen.unwrap_or_else(|| natural.clone());
    let allowed = match op {
        Op::Cast | Op::Convert | Op::Bitcast(_) => true,
        Op::ArgExtreme { .. } | Op::Dims(_) => element.dtype.is_integer(),
        _ => element.dtype == natural.dtype || (natural.is_quantized() && element.dtype.is_integer()),
    };
    require!(allowed, "an op on {natural} cannot give {element}");
    Ok(element)
}

fn result_dims(op: &Op, operands: &[&TensorType]) -> Result<Vec<Dim>> {
    let x = operands.first().map_or(&[][..], |ty| ty.dims());
    let has_axis = |axis: usize| normalize_axis(axis as i64, x.len());
    let per_axis = |count: usize| {
        require!(count == x.len(), "{count} entries are given for the {} axes of {}", x.len(), show(x));
        Ok(())
    };
    match op {
        Op::Unary(_) | Op::Cast | Op::Convert => Ok(x.to_vec()),
        Op::Binary(_) => broadcast_dims(x, operands[1].dims()),
        Op::Select => {
            require!(operands[0].dtype() == DType::Bool, "a condition must be boolean");
            broadcast_dims(x, &broadcast_dims(operands[1].dims(), operands[2].dims())?)
        }
        Op::Bitcast(dims) => Ok(dims.clone()),
        Op::Dims(dims) => Ok(vec![dims.len().into()]),
        Op::Reduce { axes, keep_dims, .. } => {
            require!(axes.is_sorted_by(|a, b| a < b), "the axes {axes:?} are not in order");
            axes.iter().try_for_each(|&axis| has_axis(axis).map(drop))?;
            let kept =
                |axis| if axes.contains(&axis) { keep_dims.then_some(Dim::Fixed(1)) } else { x.get(axis).cloned() };
            Ok((0..x.len()).filter_map(kept).collect())
        }
        Op::ArgExtreme { axis, .. } => has_axis(*axis).map(|axis| [&x[..axis], &x[axis + 1..]].concat()),
        Op::CumSum { axis, .. } | Op::Softmax { axis, .. } | Op::LogSoftmax { axis } => {
            has_axis(*axis).map(|_| x.to_vec())
        }
        Op::MatMul { transpose_lhs, transpose_rhs, .. } => matmul(operands, *transpose_lhs, *transpose_rhs),
        Op::Conv { window, groups, .. } => convolution(operands, window, *groups, WindowAxis::positions),
        Op::ConvTranspose { window, groups, .. } => convolution(operands, window, *groups, |axis, length| {
            (length.clone() - 1) * axis.stride + axis.extent() - axis.before - axis.after
        }),
        Op::Pool { window, .. } => slide(x, window, WindowAxis::positions),
        Op::Fourier { bins, .. } => {
            let signal = x.split_last_chunk().filter(|_| operands[0].dtype().is_float());
            let Some((leading, [length, Dim::Fixed(1..=2)])) = signal else {
                return Err(Undefined::Invalid(format!("{} is no signal", operands[0])));
            };
            let length = length.fixed().ok_or(Undefined::NeedsShape)?;
            require!((1..=length).contains(&(*bins as i64)), "a signal of length {length} has no {bins} frequencies");
            Ok([leading, &[(*bins).into(), 2.into()]].concat())
        }
        Op::Resize { size, .. } => {
            per_axis(size.len() + 2)?;
            Ok([&x[..1], size, &x[x.len() - 1..]].concat())
        }
        Op::Reshape(dims) => {
            require!(Dim::product(x).may_equal(&Dim::product(dims)), "cannot reshape {} to {}", show(x), show(dims));
            Ok(dims.clone())
        }
        Op::Transpose(permutation) => {
            per_axis(permutation.len())?;
            require!((0..x.len()).all(|axis| permutation.contains(&axis)), "{permutation:?} is no permutation");
            Ok(permutation.iter().map(|&axis| x[axis].clone()).collect())
        }
        Op::Slice(ranges) => per_axis(ranges.len()).and_then(|()| ranges.iter().zip(x).map(slice).collect()),
        Op::Pad { amounts, mode } => per_axis(amounts.len()).and_then(|()| pad(operands, amounts, *mode)),
        Op::Concat { axis } => concat(operands, has_axis(*axis)?),
        Op::Broadcast(dims) => {
            let result = broadcast_dims(x, dims)?;
            require!(may_equal(&result, dims), "cannot broadcast {} to {}", show(x), show(dims));
            Ok(dims.clone())
        }
        Op::Tile(repeats) => {
            per_axis(repeats.len()).map(|()| x.iter().zip(repeats).map(|(d, &n)| d.clone() * n).collect())
        }
        Op::Gather { axis, batch_dims } => {
            let (axis, batch, indices) = (has_axis(*axis)?, *batch_dims, index_dims(operands[1])?);
            let agree = batch <= axis && indices.get(..batch).is_some_and(|dims| may_equal(dims, &x[..batch]));
            require!(agree, "{} and {} do not share {batch} batch axes", show(x), show(indices));
            Ok([&x[..axis], &indices[batch..], &x[axis + 1..]].concat())
        }
        Op::GatherNd => gather_nd(x, operands[1]),
        Op::ScatterNd { .. } => {
            let expected = gather_nd(x, operands[1])?;
            require!(may_equal(&expected, operands[2].dims()), "the updates must have shape {}", show(&expected));
            Ok(x.to_vec())
        }
        Op::UpdateSlice => {
            per_axis(operands[1].rank())?;
            require!(may_equal(index_dims(operands[2])?, &[x.len().into()]), "the start needs one entry for each axis");
            let fits = |(part, whole): (&Dim, &Dim)| part.fixed().zip(whole.fixed()).is_none_or(|(a, b)| a <= b);
            require!(operands[1].dims().iter().zip(x).all(fits), "the update is larger than {}", show(x));
            Ok(x.to_vec())
        }
        _ => Err(Undefined::Invalid(format!("the result types of {op:?} must be declared"))),
    }
}

fn may_equal(a: &[Dim], b: &[Dim]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a.may_equal(b))
}

fn index_dims(indices: &TensorType) -> Result<&[Dim]> {
    require!(indices.dtype().is_integer(), "indices cannot be {}", indices.dtype());
    Ok(indices.dims())
}

fn check_bias(operands: &[&TensorType], channels: &Dim) -> Result<()> {
    let fits = operands.get(2).is_none_or(|bias| may_equal(bias.dims(), std::slice::from_ref(channels)));
    require!(fits, "the bias {} does not fit {channels} channels", operands[2]);
    Ok(())
}

fn matmul(operands: &[&TensorType], transpose_lhs: bool, transpose_rhs: bool) -> Result<Vec<Dim>> {
    let (lhs, rhs) = (operands[0].dims(), operands[1].dims());
    let (Some((lhs_batch, a)), Some((rhs_batch, b))) = (lhs.split_last_chunk::<2>(), rhs.split_last_chunk::<2>())
    else {
        return Err(Undefined::Invalid(format!("{} and {} are not both matrices", show(lhs), show(rhs))));
    };
    let (l, r) = (usize::from(transpose_lhs), usize::from(transpose_rhs));
    require!(a[1 - l].may_equal(&b[r]), "cannot multiply the matrices {} and {}", show(lhs), show(rhs));
    check_bias(operands, &b[1 - r])?;
    Ok([broadcast_dims(lhs_batch, rhs_batch)?, vec![a[l].clone(), b[1 - r].clone()]].concat())
}

type Extent = fn(&WindowAxis, &Dim) -> Dim;

fn slide(input: &[Dim], window: &[WindowAxis], extent: Extent) -> Result<Vec<Dim>> {
    require!(input.len() == window.len() + 2, "a {}-D window cannot slide over {}", window.len(), show(input));
    let mut dims = input.to_vec();
    for (axis, length) in window.iter().zip(&mut dims[1..]) {
        require!(
            axis.size > 0 && axis.stride > 0 && axis.dilation > 0,
            "sizes, strides and dilations must be positive"
        );
        *length = extent(axis, length);
        require!(length.fixed().is_none_or(|length| length >= 0), "the window is larger than {}", show(input));
    }
    Ok(dims)
}

fn convolution(operands: &[&TensorType], window: &[WindowAxis], groups: usize, extent: Extent) -> Result<Vec<Dim>> {
    let (input, filter) = (operands[0].dims(), operands[1].dims());
    let mut dims = slide(input, window, extent)?;
    let last = input.len() - 1;
    let fits = filter.len() == input.len()
        && window.iter().zip(&filter[1..]).all(|(axis, size)| size.is(axis.size))
        && input[last].may_equal(&(filter[last].clone() * groups))
        && filter[0].exact_div(&groups.into()).is_some();
    require!(fits, "the filter {} does not fit the input {} in {groups} groups", show(filter), show(input));
    check_bias(operands, &filter[0])?;
    dims[last] = filter[0].clone();
    Ok(dims)
}

fn slice((range, length): (&SliceAxis, &Dim)) -> Result<Dim> {
    let last = range.start.clone() + (range.length.clone() - 1) * range.step;
    let inside = |position: &Dim| position.fixed().is_none_or(|at| at >= 0 && length.fixed().is_none_or(|n| at < n));
    let is_empty = range.length.fixed().is_none_or(|count| count == 0);
    require!(range.step != 0, "a slice has step 0");
    require!(is_empty || (inside(&range.start) && inside(&last)), "a slice reaches outside an axis of length {length}");
    Ok(range.length.clone())
}

fn pad(operands: &[&TensorType], amounts: &[(i64, i64)], mode: PadMode) -> Result<Vec<Dim>> {
    require!(operands.get(1).is_none_or(|value| value.element_count() == Some(1)), "the padding value is no scalar");
    let padded = amounts.iter().zip(operands[0].dims()).map(|(&(before, after), length)| {
        let most = match (mode, length.fixed()) {
            (PadMode::Reflect, Some(length)) => (length - 1).max(0),
            (PadMode::Symmetric, Some(length)) => length,
            _ => i64::MAX,
        };
        require!(before.min(after) >= 0 && before.max(after) <= most, "cannot pad {length} by {before} and {after}");
        Ok(length.clone() + before + after)
    });
    padded.collect()
}

fn concat(operands: &[&TensorType], axis: usize) -> Result<Vec<Dim>> {
    let mut dims = operands[0].dims().to_vec();
    for other in operands[1..].iter().map(|ty| ty.dims()) {
        let agree = other.len() == dims.len() && (0..dims.len()).all(|i| i == axis || dims[i].may_equal(&other[i]));
        require!(agree, "cannot join {} and {} along axis {axis}", show(operands[0].dims()), show(other));
        for (i, length) in dims.iter_mut().enumerate() {
            *length = if i == axis { length.clone() + other[i].clone() } else { length.refined_by(&other[i]) };
        }
    }
    Ok(dims)
}

fn gather_nd(data: &[Dim], indices: &TensorType) -> Result<Vec<Dim>> {
    let Some((depth, leading)) = index_dims(indices)?.split_last() else {
        return Err(Undefined::Invalid("coordinates cannot be a scalar".into()));
    };
    let depth = depth.fixed().ok_or(Undefined::NeedsShape)? as usize;
    require!(depth <= data.len(), "{depth} coordinates are too many for {}", show(data));
    Ok([leading, &data[depth..]].concat())
}
