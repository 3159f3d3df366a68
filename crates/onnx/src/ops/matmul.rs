//! Matrix products.

use super::prelude::*;

pub fn ops(opset: i64) -> Vec<OpDef> {
    let scaled =
        |name, since, operands| op(name, since, operands).attr("alpha", 1.0).attr("transA", 0).attr("transB", 0);
    vec![
        op("MatMul", 1, 2..=2).means(|cx| cx.operands().and_then(|x| product(cx, x[0], x[1]))).selects(|r| {
            let plain = Op::MatMul {
                transpose_lhs: false,
                transpose_rhs: false,
                activations: Default::default(),
                rescaling: Default::default(),
            };
            r.direct(&plain, FLOATS).filter(|_| r.operands.len() == 2)
        }),
        scaled("Gemm", 7, 2..=3).attr("beta", 1.0).means(general).selects(move |r| {
            let Op::MatMul { transpose_lhs, transpose_rhs, .. } = *r.op else { return None };
            let has_bias = r.operands.len() == 3;
            let is_needed = has_bias || (opset >= 11 && (transpose_lhs || transpose_rhs));
            let given = r.direct(r.op, FLOATS).filter(|_| is_needed && r.results[0].rank() == 2)?;
            Some(given.with("transA", i64::from(transpose_lhs)).with("transB", i64::from(transpose_rhs)))
        }),
        scaled("com.microsoft.FusedMatMul", 1, 2..=2).attr("transBatchA", 0).attr("transBatchB", 0).means(general),
        op("GroupedMatMul", 29, 3..=4).attr("transB", 0).means(grouped),
        op("Einsum", 12, 1..=MANY).attr("equation", "").means(einsum),
    ]
}

/// As NumPy multiplies: a list is a matrix whose extra axis is dropped again.
pub fn product(cx: &mut Lowering<'_>, a: Val, b: Val) -> Result<Val> {
    let (is_row, is_column) = (cx.rank(a) == 1, cx.rank(b) == 1);
    let a = if is_row { cx.unsqueeze(a, 0)? } else { a };
    let b = if is_column { cx.unsqueeze(b, 1)? } else { b };
    let mut y = cx.matmul(a, b, false)?;
    if is_row {
        y = cx.squeeze(y, cx.rank(y) - 2)?;
    }
    if is_column { cx.squeeze(y, cx.rank(y) - 1) } else { Ok(y) }
}

pub fn general(cx: &mut Lowering<'_>) -> Result<Val> {
    let side = |cx: &mut Lowering<'_>, position, name, batch| {
        let mut x = cx.wide(position)?;
        if cx.flag(batch) {
            x = cx.move_axis(x, 0, cx.rank(x).saturating_sub(2))?;
        }
        if cx.flag(name) && cx.rank(x) > 1 { cx.move_axis(x, cx.rank(x) - 1, cx.rank(x) - 2) } else { Ok(x) }
    };
    let scale = |cx: &mut Lowering<'_>, x, name| match cx.float(name) {
        1.0 => Ok(x),
        factor if cx.dtype(x).is_float() || factor.fract() == 0.0 => cx.mul(x, factor),
        factor => unsupported!("scaling integers by {factor}"),
    };
    let (a, b) = (side(cx, 0, "transA", "transBatchA")?, side(cx, 1, "transB", "transBatchB")?);
    if cx.rank(b) == 1 && cx.flag("transA") && cx.rank(a) > 2 {
        unsupported!("transposed matrices times a list, on which runtimes differ");
    }
    let mut y = product(cx, a, b).and_then(|y| scale(cx, y, "alpha"))?;
    if cx.has(2) && cx.float("beta") != 0.0 {
        let sum = cx.wide(2).and_then(|c| scale(cx, c, "beta")).and_then(|c| cx.add(y, c))?;
        require!(cx.ty(sum).shape_may_equal(cx.ty(y)), "the term does not broadcast to {}", cx.ty(y));
        y = sum;
    }
    cx.narrow(y)
}

fn grouped(cx: &mut Lowering<'_>) -> Result<Val> {
    let (x, weights, groups) = (cx.wide(0)?, cx.wide(1)?, cx.operand(2)?);
    let [rows, depth] = cx.dims_of(x)?;
    let (x, weights) = (cx.reshape(x, [rows, 1.into(), 1.into(), depth])?, cx.take(weights, 0, groups)?);
    let mut y = cx.matmul(x, weights, cx.flag("transB")).and_then(|y| cx.squeeze(y, 2))?;
    if cx.has(3) {
        y = cx.wide(3).and_then(|bias| cx.take(bias, 0, groups)).and_then(|bias| cx.add(y, bias))?;
    }
    cx.narrow(y)
}

/// The labels of a term's axes. Those under an ellipsis are numbered so that they align at the end, before letters.
fn labels(term: &str, hidden: usize) -> Vec<i64> {
    let letters = |part: &str| Vec::from_iter(part.bytes().map(i64::from));
    match term.split_once("...") {
        Some((before, after)) => [letters(before), (-(hidden as i64)..0).collect(), letters(after)].concat(),
        None => letters(term),
    }
}

/// Multiplies all operands over all labels, and sums over those that the result lacks.
fn einsum(cx: &mut Lowering<'_>) -> Result<Val> {
    let (equation, count) = (cx.word("equation").replace(' ', ""), cx.node.operands().len());
    let (left, right) = equation.split_once("->").map_or((&*equation, None), |(left, right)| (left, Some(right)));
    require!(left.split(',').count() == count, "`{equation}` does not fit {count} operands");
    let mut terms = Vec::new();
    for (position, term) in left.split(',').enumerate() {
        let x = cx.wide(position)?;
        let own = labels(term, (cx.rank(x) + 3).saturating_sub(term.len()));
        require!(own.len() == cx.rank(x), "`{term}` does not fit {}", cx.ty(x));
        terms.push((x, own));
    }
    let mut all: Vec<i64> = terms.iter().flat_map(|(_, own)| own.clone()).collect();
    all.sort_unstable();
    let implied = all.chunk_by(i64::eq).filter(|same| same[0] < 0 || same.len() == 1).map(|same| same[0]).collect();
    let kept: Vec<i64> =
        right.map_or(implied, |right| labels(right, -all.first().map_or(0, |&least| least.min(0)) as usize));
    all.dedup();
    let order: Vec<i64> = kept.iter().chain(all.iter().filter(|label| !kept.contains(label))).copied().collect();
    require!(order.len() == all.len(), "`{equation}` has a result axis that no operand has");
    let mut factors = Vec::new();
    for (x, own) in terms {
        let axes: Vec<Option<usize>> = order.iter().map(|label| own.iter().position(|other| other == label)).collect();
        let (permutation, dims) = (Vec::from_iter(axes.iter().flatten().copied()), cx.dims(x));
        if permutation.len() != own.len() {
            unsupported!("Einsum over a diagonal");
        }
        let moved = cx.transpose(x, &permutation)?;
        factors.push(cx.reshape(moved, axes.iter().map(|axis| axis.map_or(Dim::Fixed(1), |axis| dims[axis].clone())))?);
    }
    let whole = factors[1..].iter().try_fold(factors[0], |a, &b| cx.mul(a, b))?;
    generated(cx.ty(whole).element_count().unwrap_or(0) as i64)?;
    let sum = Op::Reduce { kind: Reduction::Sum, axes: (kept.len()..order.len()).collect(), keep_dims: false };
    cx.emit(sum, &[whole]).and_then(|y| cx.narrow(y))
}
