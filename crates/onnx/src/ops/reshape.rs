//! Ops that read or change a shape, or rearrange whole tensors.

use inseam_ops::broadcast_dims;

use super::prelude::*;

pub fn ops(opset: i64) -> Vec<OpDef> {
    let with_axes = |name, least| {
        op(name, 1, if opset >= 13 { least..=2 } else { 1..=1 }).when(opset < 13, |def| def.lists(&["axes"]))
    };
    let blocks = |name, to_depth| {
        op(name, 1, 1..=1).attr("blocksize", UNSET).attr("mode", "DCR").means(move |cx| move_blocks(cx, to_depth))
    };
    vec![
        op("Shape", 1, 1..=1)
            .when(opset >= 15, |def| def.attr("start", 0).attr("end", UNSET))
            .gives(&[Always(I64)])
            .means(shape),
        op("Size", 1, 1..=1).gives(&[Always(I64)]).means(|cx| {
            let count = Dim::product(cx.operand_type(0)?.dims());
            lengths(cx, &[count]).and_then(|list| cx.squeeze(list, 0))
        }),
        op("Reshape", 5, 2..=2)
            .when(opset >= 14, |def| def.attr("allowzero", 0))
            .means(reshape)
            .estimates(|cx| rank_listed(cx, 1))
            .selects(select_reshape),
        op("Flatten", 1, 1..=1)
            .attr("axis", 1)
            .means(|cx| {
                let x = cx.operand(0)?;
                let axis = if cx.int("axis") == cx.rank(x) as i64 { cx.rank(x) } else { cx.axis(x)? };
                flatten(cx, x, axis)
            })
            .selects(move |r| select_flatten(r).filter(|_| opset >= 9 || r.x().dtype() == F32)),
        with_axes("Squeeze", 1).means(squeeze).selects(move |r| {
            Some(r.as_given().list_or_attr(opset >= 13, "axes", added_units(dynamic_reshape(r)?, r.x().dims())?))
        }),
        with_axes("Unsqueeze", 2)
            .means(|cx| {
                let (x, axes) = (cx.operand(0)?, cx.list("axes", 1)?);
                let (mut dims, sorted) = (cx.dims(x), sorted_axes(&axes, cx.rank(x) + axes.len())?);
                require!(sorted.len() == axes.len(), "the axes {axes:?} repeat");
                sorted.into_iter().for_each(|axis| dims.insert(axis, Dim::Fixed(1)));
                cx.reshape(x, dims)
            })
            .selects(move |r| {
                let axes = dynamic_reshape(r).and_then(|dims| added_units(r.x().dims(), dims))?;
                Some(r.as_given().list_or_attr(opset >= 13, "axes", axes))
            }),
        op("Transpose", 1, 1..=1).lists(&["perm"]).means(transpose).selects(|r| {
            let Op::Transpose(permutation) = r.op else { return None };
            Some(r.as_given().with("perm", signed(permutation)))
        }),
        op("Concat", 4, 1..=MANY)
            .attr("axis", UNSET)
            .means(|cx| cx.operands().and_then(|parts| cx.concat(&parts, cx.axis(parts[0])?)))
            .selects(
                |r| if let Op::Concat { axis } = *r.op { Some(r.as_given().with("axis", axis as i64)) } else { None },
            ),
        op("Expand", 8, 2..=2)
            .means(|cx| {
                let x = cx.operand(0)?;
                cx.broadcast(x, broadcast_dims(cx.ty(x).dims(), &cx.operand_partial_dims(1)?)?)
            })
            .estimates(|cx| broadcast_dims(&same_shape(cx)?, &rank_listed(cx, 1)?).ok())
            .selects(|r| if let Op::Broadcast(dims) = r.op { r.as_given().lengths(dims) } else { None }),
        op("Tile", 6, 2..=2)
            .means(|cx| {
                let (x, repeats) = (cx.operand(0)?, cx.list("", 1)?);
                let repeats = repeats.into_iter().map(|count| Ok(generated(count)? as usize)).collect::<Result<_>>()?;
                cx.emit(Op::Tile(repeats), &[x])
            })
            .estimates(|cx| {
                let Ok(repeats) = cx.operand_partial_dims(1) else { return same_rank(cx) };
                Some(same_shape(cx)?.into_iter().zip(repeats).map(|(length, count)| length * count).collect())
            })
            .selects(|r| {
                let Op::Tile(repeats) = r.op else { return None };
                (r.x().dtype() != F16).then(|| r.as_given().list(signed(repeats)))
            }),
        blocks("SpaceToDepth", true),
        blocks("DepthToSpace", false),
    ]
}

/// Lengths as a list of int64.
pub fn lengths(cx: &mut Lowering<'_>, dims: &[Dim]) -> Result<Val> {
    match dims.iter().map(Dim::fixed).collect::<Option<Vec<_>>>() {
        Some(values) => Ok(cx.int_list(&values)),
        None => cx.emit_as(Op::Dims(dims.to_vec()), &[], I64),
    }
}

fn shape(cx: &mut Lowering<'_>) -> Result<Val> {
    let dims = cx.operand_type(0)?.dims();
    let rank = dims.len() as i64;
    let bound = |at: i64| (if at < 0 { at + rank } else { at }).clamp(0, rank) as usize;
    let end = cx.node.attrs.int("end").filter(|&end| end != UNSET).unwrap_or(rank);
    lengths(cx, dims.get(bound(cx.int("start"))..bound(end)).unwrap_or_default())
}

pub fn flatten(cx: &mut Lowering<'_>, x: Val, axis: usize) -> Result<Val> {
    let dims = cx.dims(x);
    cx.reshape(x, [Dim::product(&dims[..axis]), Dim::product(&dims[axis..])])
}

fn reshape(cx: &mut Lowering<'_>) -> Result<Val> {
    let is_scalar = cx.operand_type(1)?.element_count() == Some(0);
    let mut dims = if is_scalar { Vec::new() } else { cx.operand_partial_dims(1)? };
    let x = cx.operand(0)?;
    for (axis, dim) in dims.iter_mut().enumerate().filter(|(_, dim)| dim.is(0) && !cx.flag("allowzero")) {
        require!(axis < cx.rank(x), "the shape copies axis {axis}, which {} does not have", cx.ty(x));
        *dim = cx.ty(x).dims()[axis].clone();
    }
    // A length that is not known follows from the others, just as one that is left open does.
    let is_unknown = |dim: &Dim| *dim == Dim::Unknown;
    if let Some(open) = dims.iter().position(|dim| dim.is(-1)).or_else(|| dims.iter().position(is_unknown)) {
        let is_stated = is_unknown(&std::mem::replace(&mut dims[open], Dim::Fixed(1)));
        let quotient = divided(&Dim::product(cx.ty(x).dims()), Dim::product(&dims));
        dims[open] = if is_stated { quotient.unwrap_or(Dim::Unknown) } else { quotient? };
    }
    cx.reshape(x, dims)
}

fn dynamic_reshape<'a>(r: &Request<'a>) -> Option<&'a [Dim]> {
    if let Op::Reshape(dims) = r.op { (!r.x().is_static()).then_some(dims) } else { None }
}

/// The axes of length 1 by which `long` exceeds `short`, if that is all the difference.
fn added_units(short: &[Dim], long: &[Dim]) -> Option<Vec<i64>> {
    let mut kept = short.iter().peekable();
    let added = (0..).zip(long).filter(|(_, dim)| kept.next_if(|own| own.provably_equals(dim)).is_none());
    let axes: Vec<i64> = added.map(|(axis, dim)| dim.is(1).then_some(axis)).collect::<Option<_>>()?;
    (kept.next().is_none() && !axes.is_empty()).then_some(axes)
}

/// A dynamic length can be copied from the same axis of the operand, and one more can be left open.
fn select_reshape(r: &Request<'_>) -> Option<Selection> {
    let Op::Reshape(dims) = r.op else { return None };
    let entry = |(axis, dim): (usize, &Dim)| match dim.fixed() {
        _ if dim.fixed().is_none_or(|length| length <= 0)
            && r.x().dims().get(axis).is_some_and(|own| own.provably_equals(dim)) =>
        {
            Some(0)
        }
        Some(0) => None,
        length => length.or(Some(-1)),
    };
    let entries: Vec<i64> = dims.iter().enumerate().map(entry).collect::<Option<_>>()?;
    let open = entries.iter().filter(|&&entry| entry == -1).count();
    // An open length cannot be worked out beside one that is zero.
    let is_risky = |(dim, entry): (&Dim, &i64)| *entry == 0 && (moves_only_units(r, dims) || !dim.is_never_zero());
    let may_leave_open = !dims.iter().zip(&entries).any(is_risky);
    (open <= usize::from(may_leave_open)).then(|| r.as_given().list(entries))
}

/// Whether `Squeeze` or `Unsqueeze` will do.
fn moves_only_units(r: &Request<'_>, dims: &[Dim]) -> bool {
    added_units(dims, r.x().dims()).or_else(|| added_units(r.x().dims(), dims)).is_some()
}

/// For a matrix whose lengths no constant shape can state.
fn select_flatten(r: &Request<'_>) -> Option<Selection> {
    let (from, to @ [rows, columns]) = (r.x().dims(), dynamic_reshape(r)?) else { return None };
    (select_reshape(r).is_none() && !moves_only_units(r, to)).then_some(())?;
    let splits = |&axis: &usize| {
        Dim::product(&from[..axis]).provably_equals(rows) && Dim::product(&from[axis..]).provably_equals(columns)
    };
    Some(r.as_given().with("axis", (0..=from.len()).find(splits)? as i64))
}

fn squeeze(cx: &mut Lowering<'_>) -> Result<Val> {
    let (x, axes) = (cx.operand(0)?, cx.list("axes", 1)?);
    let dims = cx.dims(x);
    if axes.is_empty() {
        let shape = cx.shape(x)?;
        return cx.reshape(x, shape.into_iter().filter(|&length| length != 1));
    }
    let axes = sorted_axes(&axes, dims.len())?;
    require!(axes.iter().all(|&axis| dims[axis].may_equal(&Dim::Fixed(1))), "cannot squeeze {axes:?} of {}", cx.ty(x));
    cx.reshape(x, (0..dims.len()).filter(|axis| !axes.contains(axis)).map(|axis| dims[axis].clone()))
}

fn transpose(cx: &mut Lowering<'_>) -> Result<Val> {
    let x = cx.operand(0)?;
    let permutation = match cx.ints("perm") {
        [] => (0..cx.rank(x)).rev().collect(),
        given => given.iter().map(|&axis| normalize_axis(axis, cx.rank(x))).collect::<Result<Vec<_>>>()?,
    };
    cx.transpose(x, &permutation)
}

fn move_blocks(cx: &mut Lowering<'_>, to_depth: bool) -> Result<Val> {
    let (x, block) = (cx.operand(0)?, Dim::Fixed(cx.count("blocksize")?));
    let ([n, c, h, w], area) = (cx.dims_of(x)?, block.clone() * block.clone());
    let (c, h, w) = match to_depth {
        true => (c, divided(&h, block.clone())?, divided(&w, block.clone())?),
        false => (divided(&c, area.clone())?, h, w),
    };
    // The axes of the deep side, among those of the wide one.
    let order = match cx.word("mode") {
        "DCR" => [0, 3, 5, 1, 2, 4],
        "CRD" => [0, 1, 3, 5, 2, 4],
        other => unsupported!("the mode `{other}`"),
    };
    let wide = [&n, &c, &h, &block, &w, &block].map(Dim::clone);
    if to_depth {
        let moved = cx.reshape(x, wide).and_then(|x| cx.transpose(x, &order))?;
        return cx.reshape(moved, [n, c * area, h, w]);
    }
    let back: Vec<usize> = (0..6).filter_map(|axis| order.iter().position(|&own| own == axis)).collect();
    let moved = cx.reshape(x, order.map(|axis| wide[axis].clone())).and_then(|x| cx.transpose(x, &back))?;
    cx.reshape(moved, [n, c, h * block.clone(), w * block])
}
