//! Ops that move blocks of an image into its channels or its batch, and back.

use super::meaning::divided;
use super::pad::{Amounts, amounts, padded};
use super::prelude::*;

const BLOCK_SIZE: Layout = &[int("block_size")];

/// Swaps the rows within a block with the columns of blocks.
const INTERLEAVE: [usize; 6] = [0, 1, 3, 2, 4, 5];

pub fn ops() -> Vec<OpDef> {
    let batched = || [typed(4, "2.12", &[I16]), when(3, "2.3", |n| n.rank(0) != 4), typed(2, "1.14", &[I8])];
    vec![
        op(26, "SPACE_TO_DEPTH", 1..=1, "1.5").options(19, BLOCK_SIZE).versions([typed(2, "1.14", &[I8])]).means(
            |cx| {
                let (x, [n, h, w, c], b) = image(cx)?;
                let (h, w) = (divided(&h, &b)?, divided(&w, &b)?);
                let split = vec![n.clone(), h.clone(), b.clone(), w.clone(), b.clone(), c.clone()];
                let y = regroup(cx, x, split, &INTERLEAVE, vec![n, h, w, c * b.clone() * b])?;
                cx.relabel(y, 0)
            },
        ),
        op(5, "DEPTH_TO_SPACE", 1..=1, "2.1").options(94, BLOCK_SIZE).versions([typed(2, "2.5", &[I8])]).means(|cx| {
            let (x, [n, h, w, c], b) = image(cx)?;
            let c = divided(&c, &(b.clone() * b.clone()))?;
            let split = vec![n.clone(), h.clone(), w.clone(), b.clone(), b.clone(), c.clone()];
            let y = regroup(cx, x, split, &INTERLEAVE, vec![n, h * b.clone(), w * b, c])?;
            cx.relabel(y, 0)
        }),
        op(38, "SPACE_TO_BATCH_ND", 3..=3, "1.6").tag(25).versions(batched()).means(space_to_batch),
        op(37, "BATCH_TO_SPACE_ND", 3..=3, "1.6").tag(24).versions(batched()).means(batch_to_space),
    ]
}

fn image(cx: &mut Lowering<'_>) -> Result<(Val, [Dim; 4], Dim)> {
    let (x, block) = (cx.operand(0)?, cx.node.int("block_size"));
    require!(block > 0, "a block cannot have size {block}");
    let dims = cx.dims(x).try_into().map_err(|_| Undefined::Invalid(format!("{} is no image", cx.ty(x))))?;
    Ok((x, dims, block.into()))
}

fn regroup(cx: &mut Lowering<'_>, x: Val, split: Vec<Dim>, order: &[usize], merged: Vec<Dim>) -> Result<Val> {
    let x = cx.reshape(x, split)?;
    let x = cx.transpose(x, order)?;
    cx.reshape(x, merged)
}

/// The size of a block along each spatial axis, and the margins of all axes.
fn blocks_and_margins(cx: &Lowering<'_>) -> Result<(Vec<Dim>, Amounts)> {
    let (blocks, margins) = (cx.operand_ints(1)?, amounts(cx, 2)?);
    let fits = blocks.len() + 2 == cx.operand_type(0)?.rank() && margins.len() == blocks.len();
    require!(fits && blocks.iter().all(|&size| size > 0), "it needs a block size and margins for each spatial axis");
    Ok((blocks.into_iter().map(Dim::Fixed).collect(), [&[(0, 0)], &margins[..], &[(0, 0)]].concat()))
}

fn space_to_batch(cx: &mut Lowering<'_>) -> Result<Val> {
    let (blocks, margins) = blocks_and_margins(cx)?;
    let x = cx.operand(0).and_then(|x| cx.relabel(x, 0))?;
    let x = padded(cx, x, margins, None)?;
    let (dims, axes) = (cx.dims(x), blocks.len());
    let (mut split, mut merged) = (vec![dims[0].clone()], vec![dims[0].clone() * Dim::product(&blocks)]);
    for (length, block) in dims[1..].iter().zip(blocks) {
        let count = divided(length, &block)?;
        merged.push(count.clone());
        split.extend([count, block]);
    }
    split.push(dims[axes + 1].clone());
    merged.push(dims[axes + 1].clone());
    let order: Vec<usize> =
        (1..=axes).map(|axis| 2 * axis).chain([0]).chain((0..=axes).map(|axis| 2 * axis + 1)).collect();
    regroup(cx, x, split, &order, merged)
}

fn batch_to_space(cx: &mut Lowering<'_>) -> Result<Val> {
    let (blocks, margins) = blocks_and_margins(cx)?;
    let x = cx.operand(0)?;
    let (mut dims, axes) = (cx.dims(x), blocks.len());
    dims[0] = divided(&dims[0], &Dim::product(&blocks))?;
    let split = [&blocks[..], &dims].concat();
    dims[1..].iter_mut().zip(blocks).for_each(|(length, block)| *length = length.clone() * block);
    let pairs = (0..axes).flat_map(|axis| [axes + 1 + axis, axis]);
    let order: Vec<usize> = [axes].into_iter().chain(pairs).chain([2 * axes + 1]).collect();
    let y = regroup(cx, x, split, &order, dims.clone())?;
    let cropped = dims
        .into_iter()
        .zip(margins)
        .map(|(length, (before, after))| SliceAxis::range(before, length - before - after));
    let y = cx.sliced(y, cropped.collect())?;
    cx.relabel(y, 0)
}
