//! Attention, with its masks and caches.

use crate::ops::attention::{by_head, for_heads, from_heads, like_first, rotated, score_scale, soft_capped, to_heads};
use crate::ops::index::diagonals;
use crate::ops::prelude::*;
use crate::ops::quantize::scaled_product;

pub fn ops() -> Vec<OpDef> {
    let def = |name, operands| op(name, 1, operands).attr("num_heads", UNSET).attr("scale", 0.0).estimates(leading);
    let masked = |name, operands| def(name, operands).attr("unidirectional", 0).attr("mask_filter_value", -10000.0);
    let projecting = |name, operands| masked(name, operands).attr("do_rotary", 0).attr("past_present_share_buffer", 0);
    vec![
        projecting("com.microsoft.Attention", 2..=7)
            .lists(&["qkv_hidden_sizes"])
            .attr("rotary_embedding_dim", 0)
            .means_all(|cx| {
                let (x, weights) = (cx.wide(0)?, cx.wide(1)?);
                let packed = cx.matmul(x, weights, false).and_then(|packed| cx.add_optional(packed, 2))?;
                let (past, bias) = (optional_wide(cx, 4)?, optional_wide(cx, 5)?);
                let results = self_attention(cx, packed, 3, past, bias)?;
                results.into_iter().map(|y| cx.narrow(y)).collect()
            }),
        projecting("com.microsoft.QAttention", 5..=9).gives(&[Like(2)]).means_all(|cx| {
            let packed = scaled_product(cx, [0, 3, 6], [1, 4, 7]).and_then(|packed| cx.add_optional(packed, 2))?;
            let past = cx.optional(8)?;
            self_attention(cx, packed, 5, past, None)
        }),
        masked("com.microsoft.MultiHeadAttention", 3..=10).means_all(multi_head),
        def("com.microsoft.GroupQueryAttention", 7..=17)
            .attr("kv_num_heads", UNSET)
            .attr("softcap", 0.0)
            .attr("local_window_size", -1)
            .attr("do_rotary", 0)
            .attr("rotary_interleaved", 0)
            .attr("smooth_softmax", -1)
            .attr("qk_norm_epsilon", 1e-6f32)
            .means_all(grouped)
            .only("causal", 1)
            .only("qk_output", 0)
            .only("sliding_window_cache", 0)
            .only("k_quant_type", "NONE")
            .only("v_quant_type", "NONE")
            .only("kv_cache_bit_width", 0),
        op("com.microsoft.RotaryEmbedding", 1, 4..=4)
            .attr("interleaved", 0)
            .attr("num_heads", 0)
            .attr("rotary_embedding_dim", 0)
            .estimates(same_shape)
            .means(rotary)
            .only("is_packed_batching", 0)
            .only("scale", 1.0),
    ]
}

/// An estimate: the batch and the sequence of the first operand.
fn leading(cx: &Lowering<'_>) -> Option<Vec<Dim>> {
    Some([same_shape(cx)?.get(..2)?, &[Dim::Unknown]].concat())
}

fn optional_wide(cx: &mut Lowering<'_>, position: usize) -> Result<Option<Val>> {
    cx.has(position).then(|| cx.wide(position)).transpose()
}

/// The later operands serve beam search, and caches that are shared, normalized or quantized.
fn require_absent(cx: &Lowering<'_>, first: usize) -> Result<()> {
    match (first..cx.node.inputs.len()).find(|&position| cx.has(position)) {
        Some(position) => unsupported!("{} with operand {position}", cx.node.op),
        None => Ok(()),
    }
}

/// Consecutive parts of the last axis.
fn parts(cx: &mut Lowering<'_>, x: Val, widths: [Dim; 3]) -> Result<[Val; 3]> {
    let (mut start, last) = (Dim::Fixed(0), normalize_axis(-1, cx.rank(x))?);
    let [a, b, c] = widths.map(|width| {
        let part = cx.slice_axis(x, last, SliceAxis::range(start.clone(), width.clone()));
        start = start.clone() + width;
        part
    });
    Ok([a?, b?, c?])
}

/// The scaled products of the queries and keys, `[batch, heads, queries, keys]`.
fn scores(cx: &mut Lowering<'_>, queries: Val, keys: Val) -> Result<Val> {
    let [_, heads, _, size] = cx.dims_of(queries)?;
    let (scale, keys) = (score_scale(cx.float("scale"), &size)?, for_heads(cx, keys, &heads)?);
    cx.matmul(queries, keys, true).and_then(|products| cx.mul(products, scale))
}

fn softmax(cx: &mut Lowering<'_>, scores: Val) -> Result<Val> {
    cx.emit(Op::Softmax { axis: 3, beta: 1.0 }, &[scores])
}

/// `packed` holds the queries, keys and values side by side. `mask` is the position of that operand.
fn self_attention(
    cx: &mut Lowering<'_>,
    packed: Val,
    mask: usize,
    past: Option<Val>,
    bias: Option<Val>,
) -> Result<Vec<Val>> {
    if cx.flag("do_rotary") || cx.flag("past_present_share_buffer") {
        unsupported!("Attention with rotation or a shared cache");
    }
    let widths = match *cx.ints("qkv_hidden_sizes") {
        [queries, keys, values] => [queries, keys, values].map(Dim::Fixed),
        _ => [(); 3].map(|()| cx.dims(packed).pop().map_or(Dim::Unknown, |width| width.floor_div(3))),
    };
    let heads = cx.count("num_heads")?;
    let [queries, keys, values] = parts(cx, packed, widths)?.map(|part| to_heads(cx, part, heads));
    let mut cache = [keys?, values?];
    if let Some(past) = past {
        for (position, new) in cache.iter_mut().enumerate() {
            *new = cx.element_at(past, 0, position).and_then(|old| cx.concat(&[old, *new], 2))?;
        }
    }
    let y = attend(cx, queries?, cache, mask, bias)?;
    if cx.node.outputs.len() > 1 { Ok(vec![y, cx.stack(&cache, 0)?]) } else { Ok(vec![y]) }
}

fn multi_head(cx: &mut Lowering<'_>) -> Result<Vec<Val>> {
    require_absent(cx, 8)?;
    let (heads, mut start) = (cx.count("num_heads")?, Dim::Fixed(0));
    let [queries, keys, values] = [0, 1, 2].map(|position| {
        let mut x = cx.wide(position)?;
        if cx.rank(x) == 4 && position > 0 {
            // Keys and values from an encoder's cache have had their bias.
            return Ok(x);
        }
        if let Some(bias) = optional_wide(cx, 3)? {
            let [_, _, width] = cx.dims_of(x)?;
            x = cx
                .slice_axis(bias, 0, SliceAxis::range(start.clone(), width.clone()))
                .and_then(|own| cx.add(x, own))?;
            start = start.clone() + width;
        }
        to_heads(cx, x, heads)
    });
    let (queries, mut cache) = (queries?, [keys?, values?]);
    if cx.has(6) && cx.node.outputs.len() < 3 {
        unsupported!("a past without a present, which ONNX Runtime does not read");
    }
    if cx.flag("unidirectional") {
        let (rows, new) = (fixed(&cx.dims_of::<4>(queries)?[2])?, fixed(&cx.dims_of::<4>(cache[0])?[2])?);
        if rows != new && rows != 1 {
            unsupported!("causal attention of {rows} queries to {new} new keys, on which runtimes differ");
        }
    }
    for (position, new) in (6..).zip(&mut cache) {
        *new = optional_wide(cx, position)?.map_or(Ok(*new), |old| cx.concat(&[old, *new], 2))?;
    }
    let y = optional_wide(cx, 5).and_then(|bias| attend(cx, queries, cache, 4, bias))?;
    [y, cache[0], cache[1]].into_iter().map(|y| cx.narrow(y)).collect()
}

/// A masked key has a large negative number added to its score, so a query that sees none still has a result.
fn attend(
    cx: &mut Lowering<'_>,
    queries: Val,
    [keys, values]: [Val; 2],
    mask: usize,
    bias: Option<Val>,
) -> Result<Val> {
    let mut scores = scores(cx, queries, keys)?;
    let [batch, _, rows, columns] = cx.dims_of(scores)?;
    if let Some(mask) = cx.optional(mask)? {
        let (is_seen, zero) = (seen(cx, mask, &batch, &columns)?, cx.scalar_like(scores, 0.0)?);
        scores = cx.select(is_seen, zero, cx.float("mask_filter_value")).and_then(|penalty| cx.add(scores, penalty))?;
    }
    scores = bias.map_or(Ok(scores), |bias| cx.add(scores, bias))?;
    if cx.flag("unidirectional") {
        let (ahead, past) = (diagonals(cx, &rows, &columns)?, fixed(&columns)? - fixed(&rows)?);
        let is_seen = cx.apply(Binary::LessEqual, ahead, past as f64)?;
        scores = cx.select(is_seen, scores, f64::from(f32::MIN))?;
    }
    let y = softmax(cx, scores).and_then(|weights| cx.matmul(weights, values, false))?;
    from_heads(cx, y)
}

/// A mask is a flag for each key, or else the end of each sequence, which the starts may follow.
fn seen(cx: &mut Lowering<'_>, mask: Val, batch: &Dim, keys: &Dim) -> Result<Val> {
    match cx.rank(mask) {
        1 => {
            let (batch, length) = (fixed(batch)?, fixed(&cx.dims(mask)[0])?);
            if length != batch && length != 2 * batch {
                unsupported!("a mask of {length} entries for a batch of {batch}");
            }
            let (mask, positions) = (cx.cast(mask, I64)?, cx.positions(keys, 3, 4)?);
            let mut within = |start: i64, side| {
                let bounds = cx.slice_axis(mask, 0, SliceAxis::range(start, batch))?;
                cx.along(bounds, 0, 4).and_then(|bounds| cx.binary(side, positions, bounds))
            };
            let before_end = within(0, Binary::Less)?;
            if length == batch {
                return Ok(before_end);
            }
            within(batch, Binary::GreaterEqual).and_then(|after_start| cx.binary(Binary::And, before_end, after_start))
        }
        rank @ (2 | 3) => {
            let flags = (rank..4).try_fold(mask, |flags, _| cx.unsqueeze(flags, 1))?;
            cx.apply(Binary::Greater, flags, 0.0)
        }
        rank => unsupported!("a mask of rank {rank}"),
    }
}

/// The queries, keys and values by head. They may come packed into the first operand.
fn grouped_operands(cx: &mut Lowering<'_>) -> Result<[Val; 3]> {
    let (heads, shared, first) = (cx.count("num_heads")?, cx.count("kv_num_heads")?, cx.wide(0)?);
    let is_apart = cx.has(1) && cx.operand_type(1)?.element_count() != Some(0);
    let [queries, keys, values] = if is_apart {
        [first, cx.wide(1)?, cx.wide(2)?]
    } else {
        let size = divided(&cx.dims_of::<3>(first)?[2], heads + 2 * shared)?;
        parts(cx, first, [heads, shared, shared].map(|count| size.clone() * count))?
    };
    Ok([to_heads(cx, queries, heads)?, to_heads(cx, keys, shared)?, to_heads(cx, values, shared)?])
}

/// Each sequence of the batch has a length of its own, within a cache that may be longer.
fn grouped(cx: &mut Lowering<'_>) -> Result<Vec<Val>> {
    require_absent(cx, 12)?;
    let ([mut queries, mut keys, values], total) = (grouped_operands(cx)?, generated(cx.operand_int(6)?)?);
    let (rows, last) = (cx.dims(queries).swap_remove(2), cx.operand(5)?);
    let last = cx.cast(last, I64).and_then(|last| cx.along(last, 0, 2))?;
    require_agreed_window(cx, fixed(&rows)?)?;
    // The first call of a sequence has no past, however it is padded.
    let is_first = fixed(&rows)? == total;
    let past = if is_first { cx.mul(last, 0.0)? } else { cx.sub(last, fixed(&rows)? as f64 - 1.0)? };
    let past = cx.apply(Binary::Max, past, 0.0)?;
    let places = cx.positions(&rows, 1, 2).and_then(|steps| cx.add(past, steps))?;
    if cx.flag("do_rotary") {
        if is_first && cx.has(9) && !counts_on_from_first(cx, total) {
            unsupported!("positions for a first prompt, of which ONNX Runtime reads only one");
        }
        let positions = cx.optional(9)?.unwrap_or(places);
        let [cosine, sine] = [7, 8].map(|position| angles(cx, position, positions));
        let (tables, is_interleaved) = ([cosine?, sine?], cx.flag("rotary_interleaved"));
        (queries, keys) = (rotated(cx, queries, tables, is_interleaved)?, rotated(cx, keys, tables, is_interleaved)?);
    }
    let (keys, values) = (cached(cx, 3, keys, past, total)?, cached(cx, 4, values, past, total)?);
    let mut scores = scores(cx, queries, keys).and_then(|scores| soft_capped(cx, scores))?;
    let [_, heads, _, columns] = cx.dims_of(scores)?;
    if let Some(bias) = optional_wide(cx, 10)? {
        if !cx.dims(bias).last().is_some_and(|length| length.may_equal(&columns)) {
            unsupported!("a bias that is shorter than the cache");
        }
        scores = cx.add(scores, bias)?;
    }
    let is_seen = in_window(cx, places, last, &columns)?;
    let weights = cx.select(is_seen, scores, f64::from(f32::MIN)).and_then(|scores| with_sink(cx, scores))?;
    let y = for_heads(cx, values, &heads).and_then(|values| cx.matmul(weights, values, false))?;
    [from_heads(cx, y)?, keys, values].into_iter().map(|y| cx.narrow(y)).collect()
}

/// ONNX Runtime has two kernels, which slide a window differently over the queries in a prompt's padding.
fn require_agreed_window(cx: &Lowering<'_>, queries: i64) -> Result<()> {
    let is_unpadded = || cx.operand_ints(5).is_ok_and(|lasts| lasts.iter().all(|&last| last >= queries - 1));
    match cx.int("local_window_size") {
        0 => unsupported!("a window that holds no key"),
        window if (1..queries).contains(&window) && !is_unpadded() => {
            unsupported!("a window that is shorter than a prompt which may be padded")
        }
        _ => Ok(()),
    }
}

/// Whether the given positions of every sequence of this length follow on from the very first.
fn counts_on_from_first(cx: &Lowering<'_>, length: i64) -> bool {
    let follow = |all: Vec<i64>| (0..).zip(&all).all(|(at, &own)| own.wrapping_sub(all[0]) == at % length.max(1));
    cx.operand_type(9).is_ok_and(|ty| ty.element_count() == Some(1)) || cx.operand_ints(9).is_ok_and(follow)
}

/// The rows of a table of cosines or sines at `[batch, sequence]` positions, for all heads.
fn angles(cx: &mut Lowering<'_>, table: usize, positions: Val) -> Result<Val> {
    let rows = cx.wide(table).and_then(|table| cx.take(table, 0, positions))?;
    cx.unsqueeze(rows, 1)
}

/// The cache at `position` with `new` after the `past` entries of each sequence, and zeros after that.
fn cached(cx: &mut Lowering<'_>, position: usize, new: Val, past: Val, total: i64) -> Result<Val> {
    let (old, added) = (optional_wide(cx, position)?, fixed(&cx.dims(new)[2])?);
    let stored = old.map_or(Ok(0), |old| fixed(&cx.dims_of::<4>(old)?[2]))?;
    let (all, places) =
        (cx.concat(&[old.as_slice(), &[new]].concat(), 2)?, cx.positions(&stored.max(total).into(), 1, 2)?);
    let offsets = cx.sub(places, past)?;
    let (is_old, moved) = (cx.apply(Binary::Less, offsets, 0.0)?, cx.add(offsets, stored as f64)?);
    let sources =
        cx.select(is_old, places, moved).and_then(|at| cx.apply(Binary::Min, at, (stored + added - 1) as f64))?;
    let entries = cx.emit(Op::Gather { axis: 2, batch_dims: 1 }, &[all, sources])?;
    let is_filled = cx.apply(Binary::Less, offsets, added as f64).and_then(|flags| cx.unsqueeze(flags, 1))?;
    cx.unsqueeze(is_filled, 3).and_then(|is_filled| cx.select(is_filled, entries, 0.0))
}

/// Which keys the queries at `places` see, in sequences that end at `last`.
fn in_window(cx: &mut Lowering<'_>, places: Val, last: Val, keys: &Dim) -> Result<Val> {
    let newest = cx.binary(Binary::Min, places, last).and_then(|newest| cx.unsqueeze(newest, 1))?;
    let (newest, keys) = (cx.unsqueeze(newest, 3)?, cx.positions(keys, 3, 4)?);
    let (age, window) = (cx.sub(newest, keys)?, cx.int("local_window_size"));
    let is_past = cx.apply(Binary::GreaterEqual, age, 0.0)?;
    if window < 0 {
        return Ok(is_past);
    }
    cx.apply(Binary::Less, age, window as f64).and_then(|is_recent| cx.binary(Binary::And, is_past, is_recent))
}

/// A softmax that may have one more score for each head, whose share is thrown away.
fn with_sink(cx: &mut Lowering<'_>, scores: Val) -> Result<Val> {
    let sink = match optional_wide(cx, 11)? {
        Some(sinks) => cx.along(sinks, 1, 4)?,
        None if cx.int("smooth_softmax") == 1 => cx.scalar_like(scores, 0.0)?,
        None => return softmax(cx, scores),
    };
    let [batch, heads, rows, columns] = cx.dims_of(scores)?;
    let sink = cx.broadcast(sink, vec![batch, heads, rows, 1.into()])?;
    let weights = cx.concat(&[scores, sink], 3).and_then(|all| softmax(cx, all))?;
    cx.slice_axis(weights, 3, SliceAxis::range(0, columns))
}

fn rotary(cx: &mut Lowering<'_>) -> Result<Val> {
    let (x, table) = (cx.operand(0)?, cx.operand(2)?);
    let half = fixed(&cx.dims_of::<2>(table)?[1])?;
    let x = match (cx.rank(x), cx.int("num_heads")) {
        (3, 0) => to_heads(cx, x, fixed(&divided(&cx.dims(x)[2], 2 * half)?)?)?,
        _ => by_head(cx, 0, "num_heads")?,
    };
    let mut positions = cx.operand(1)?;
    if cx.rank(positions) < 2 {
        let (first, steps) = (cx.reshape(positions, [1, 1])?, cx.positions(&cx.dims(x)[2], 1, 2)?);
        positions = cx.add(first, steps)?;
    }
    if cx.flag("rotary_embedding_dim") && cx.count("rotary_embedding_dim")? / 2 != half {
        unsupported!("tables that are wider than the rotation, whose rows ONNX Runtime misreads");
    }
    let [cosine, sine] = [2, 3].map(|table| angles(cx, table, positions));
    let (cosine, sine, is_interleaved) = (cosine?, sine?, cx.flag("interleaved"));
    let dtype = cx.dtype(cosine);
    let y = cx.cast(x, dtype).and_then(|x| rotated(cx, x, [cosine, sine], is_interleaved))?;
    like_first(cx, y).and_then(|y| cx.narrow(y))
}
