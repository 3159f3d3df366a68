//! Attention and rotary embeddings.

use super::index::diagonals;
use super::prelude::*;
use super::slice::padded;

pub fn ops(_: i64) -> Vec<OpDef> {
    vec![
        op("Attention", 23, 3..=7)
            .attr("is_causal", 0)
            .attr("q_num_heads", UNSET)
            .attr("kv_num_heads", UNSET)
            .attr("qk_matmul_output_mode", 0)
            .attr("scale", f64::NEG_INFINITY)
            .attr("softcap", 0.0)
            .attr("softmax_precision", UNSET)
            .attr("left_window_size", -1)
            .attr("right_window_size", -1)
            .gives(&[Like(0), Like(1), Like(2), Like(0)])
            .estimates(same_rank)
            .means_all(attention),
        op("RotaryEmbedding", 23, 3..=4)
            .attr("interleaved", 0)
            .attr("num_heads", UNSET)
            .attr("rotary_embedding_dim", 0)
            .estimates(same_shape)
            .means(rotary),
    ]
}

/// An operand as `[batch, heads, sequence, size]`. The attribute counts the heads if their axis is not there.
pub fn by_head(cx: &mut Lowering<'_>, position: usize, heads: &str) -> Result<Val> {
    let x = cx.operand(position)?;
    if cx.rank(x) == 4 { Ok(x) } else { to_heads(cx, x, cx.count(heads)?) }
}

/// From `[batch, sequence, width]` to `[batch, heads, sequence, size]`.
pub fn to_heads(cx: &mut Lowering<'_>, x: Val, heads: i64) -> Result<Val> {
    let [batch, sequence, width] = cx.dims_of(x)?;
    cx.reshape(x, [batch, sequence, heads.into(), divided(&width, heads)?]).and_then(|x| cx.move_axis(x, 2, 1))
}

pub fn from_heads(cx: &mut Lowering<'_>, y: Val) -> Result<Val> {
    let [batch, heads, sequence, size] = cx.dims_of(y)?;
    cx.move_axis(y, 1, 2).and_then(|y| cx.reshape(y, [batch, sequence, heads * size]))
}

/// Gives a result the layout of the first operand.
pub fn like_first(cx: &mut Lowering<'_>, y: Val) -> Result<Val> {
    if cx.operand_type(0)?.rank() == 4 { Ok(y) } else { from_heads(cx, y) }
}

/// The factor of the scores: `given`, unless that is zero.
pub fn score_scale(given: f64, size: &Dim) -> Result<f64> {
    Ok(if given == 0.0 { 1.0 / (fixed(size)? as f64).sqrt() } else { given })
}

pub fn soft_capped(cx: &mut Lowering<'_>, scores: Val) -> Result<Val> {
    match cx.float("softcap") {
        cap if cap > 0.0 => cx.div(scores, cap).and_then(|x| cx.unary(Unary::Tanh, x)).and_then(|x| cx.mul(x, cap)),
        _ => Ok(scores),
    }
}

/// Repeats each head of the keys or values for its group of queries.
pub fn for_heads(cx: &mut Lowering<'_>, x: Val, heads: &Dim) -> Result<Val> {
    let [batch, own, sequence, size] = cx.dims_of(x)?;
    let grouped = vec![batch.clone(), own.clone(), divided(heads, own)?, sequence.clone(), size.clone()];
    let repeated = cx.unsqueeze(x, 2).and_then(|x| cx.broadcast(x, grouped))?;
    cx.reshape(repeated, [batch, heads.clone(), sequence, size])
}

fn attention(cx: &mut Lowering<'_>) -> Result<Vec<Val>> {
    let [keys, values] = [1, 2].map(|position| {
        let new = by_head(cx, position, "kv_num_heads")?;
        cx.optional(position + 3)?.map_or(Ok(new), |past| cx.concat(&[past, new], 2))
    });
    let (queries, keys, values) = (by_head(cx, 0, "q_num_heads")?, keys?, values?);
    let [_, heads, _, size] = cx.dims_of(queries)?;
    let scale = if cx.float("scale").is_finite() { cx.float("scale") } else { score_scale(0.0, &size)? };
    let all_keys = for_heads(cx, keys, &heads)?;
    let (queries, all_keys) = (cx.mul(queries, scale.sqrt())?, cx.mul(all_keys, scale.sqrt())?);
    let products = cx.matmul(queries, all_keys, true)?;
    let capped = soft_capped(cx, products)?;
    let scores = bias(cx, products).and_then(|bias| cx.add(capped, bias))?;
    let precision = cx.named_dtype("softmax_precision", cx.dtype(scores))?;
    let weights = cx.cast(scores, precision).and_then(|x| cx.emit(Op::Softmax { axis: 3, beta: 1.0 }, &[x]))?;
    // A query that may see nothing gives zeros.
    let sees =
        cx.reduce(Reduction::Max, scores, [3]).and_then(|top| cx.apply(Binary::NotEqual, top, f64::NEG_INFINITY))?;
    let weights = cx.select(sees, weights, 0.0).and_then(|weights| cx.narrow(weights))?;
    let all_values = for_heads(cx, values, &heads).and_then(|values| cx.narrow(values))?;
    let y = cx.matmul(weights, all_values, false).and_then(|y| like_first(cx, y))?;
    let shown = [products, capped, scores, weights][normalize_axis(cx.int("qk_matmul_output_mode"), 4)?];
    Ok(vec![y, keys, values, shown])
}

/// What is added to the scores: the mask, and minus infinity wherever a query may not see a key.
fn bias(cx: &mut Lowering<'_>, scores: Val) -> Result<Val> {
    let ([_, _, queries, keys], zero) = (cx.dims_of(scores)?, cx.scalar_like(scores, 0.0)?);
    let (mut bias, hidden) = (zero, cx.scalar_like(scores, f64::NEG_INFINITY)?);
    if let Some(mask) = cx.optional(3)? {
        let mask = if cx.dtype(mask) == Bool { cx.select(mask, zero, hidden)? } else { cx.narrow(mask)? };
        let (mut amounts, last) = (vec![(0, 0); cx.rank(mask)], normalize_axis(-1, cx.rank(mask))?);
        amounts[last].1 = (fixed(&keys)? - fixed(&cx.dims(mask)[last])?).max(0);
        bias = padded(cx, mask, &amounts, "constant", hidden)?;
    }
    let mut ahead = diagonals(cx, &queries, &keys)?;
    let mut visible = Vec::new();
    if let Some(past) = cx.optional(4)? {
        let past = fixed(&cx.dims_of::<4>(past)?[2])?;
        if cx.flag("is_causal") && queries.is(1) && !keys.is(past + 1) {
            unsupported!("one causal query for several new keys, which ONNX Runtime lets it see");
        }
        ahead = cx.sub(ahead, past as f64)?;
    } else if let Some(lengths) = cx.optional(6)? {
        let (lengths, positions) = (cx.along(lengths, 0, 4)?, cx.positions(&keys, 3, 4)?);
        ahead = cx.sub(lengths, fixed(&queries)? as f64).and_then(|offset| cx.sub(ahead, offset))?;
        visible.push(cx.binary(Binary::Less, positions, lengths)?);
    }
    let (left, right) =
        (cx.int("left_window_size"), if cx.flag("is_causal") { 0 } else { cx.int("right_window_size") });
    for (size, side, sign) in [(left, Binary::GreaterEqual, -1.0), (right, Binary::LessEqual, 1.0)] {
        visible.extend((size >= 0).then(|| cx.apply(side, ahead, sign * size as f64)).transpose()?);
    }
    visible.into_iter().try_fold(bias, |bias, is_visible| cx.select(is_visible, bias, hidden))
}

fn rotary(cx: &mut Lowering<'_>) -> Result<Val> {
    let x = by_head(cx, 0, "num_heads")?;
    let [cosine, sine] = [1, 2].map(|position| {
        let table = cx.operand(position)?;
        let table = cx.optional(3)?.map_or(Ok(table), |positions| cx.take(table, 0, positions))?;
        cx.unsqueeze(table, 1)
    });
    rotated(cx, x, [cosine?, sine?], cx.flag("interleaved")).and_then(|y| like_first(cx, y))
}

/// Turns as many pairs of each head's features as the tables have angles.
pub fn rotated(cx: &mut Lowering<'_>, x: Val, [cosine, sine]: [Val; 2], is_interleaved: bool) -> Result<Val> {
    let (size, half) = (fixed(&cx.dims_of::<4>(x)?[3])?, fixed(&cx.dims_of::<4>(cosine)?[3])?);
    let (second, step) = if is_interleaved { (1, 2) } else { (half, 1) };
    let [a, b] =
        [0, second].map(|start| cx.slice_axis(x, 3, SliceAxis { start: start.into(), step, length: half.into() }));
    let (a, b) = (a?, b?);
    let [a_cos, b_sin, a_sin, b_cos] = [(a, cosine), (b, sine), (a, sine), (b, cosine)].map(|(x, y)| cx.mul(x, y));
    let pair = [cx.sub(a_cos?, b_sin?)?, cx.add(a_sin?, b_cos?)?];
    let dims = [&cx.dims(x)[..3], &[(2 * half).into()]].concat();
    let turned = cx.stack(&pair, 3 + usize::from(is_interleaved)).and_then(|both| cx.reshape(both, dims))?;
    let rest = cx.slice_axis(x, 3, SliceAxis::range(2 * half, size - 2 * half))?;
    if size == 2 * half { Ok(turned) } else { cx.concat(&[turned, rest], 3) }
}
