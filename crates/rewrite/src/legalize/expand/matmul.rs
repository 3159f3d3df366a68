//! Matrix products.

use inseam_ops::{Activations, Binary, Op, Val, WindowAxis};

use super::prelude::*;

super::table! {
    MOVE_DATA on Static: flip_operand * 2, equal_batches, transposed_product, product_per_batch;
    EXPAND on Static: separate_bias, product_as_convolution, dequantize_weights, open_routine;
}

fn flipped(cx: &mut Expander<'_>, matrix: Val) -> Built {
    let mut permutation: Vec<usize> = (0..cx.rank(matrix)).collect();
    permutation.swap(cx.rank(matrix) - 2, cx.rank(matrix) - 1);
    cx.transpose(matrix, &permutation)
}

/// Transposes an operand and toggles its flag.
fn flip_operand(cx: &mut Expander<'_>) -> Built {
    let Op::MatMul { transpose_lhs, transpose_rhs, activations, rescaling } = *cx.op else { return Err(OtherOp) };
    is_for(cx.variant == 1 || transpose_lhs)?;
    let mut operands = cx.args.to_vec();
    operands[cx.variant] = flipped(cx, operands[cx.variant])?;
    let (transpose_lhs, transpose_rhs) =
        if cx.variant == 0 { (false, transpose_rhs) } else { (transpose_lhs, !transpose_rhs) };
    cx.last(Op::MatMul { transpose_lhs, transpose_rhs, activations, rescaling }, &operands)
}

fn equal_batches(cx: &mut Expander<'_>) -> Built {
    is_for(matches!(cx.op, Op::MatMul { .. }))?;
    let shape = cx.result_shape();
    let mut operands = cx.args.to_vec();
    for operand in &mut operands[..2] {
        let own = cx.shape(*operand);
        let full = [&shape[..shape.len() - 2], &own[own.len() - 2..]].concat();
        if own != full {
            *operand =
                if count(&own) == count(&full) { cx.reshape(*operand, &full)? } else { cx.broadcast(*operand, &full)? };
        }
    }
    needs(operands != cx.args, "operands whose batch axes differ")?;
    cx.same_op(&operands)
}

/// `A × B = (Bᵀ × Aᵀ)ᵀ`, which puts a constant left side where devices want weights.
fn transposed_product(cx: &mut Expander<'_>) -> Built {
    let Op::MatMul { transpose_lhs, transpose_rhs, activations: activations @ Activations::AsGiven, rescaling } =
        *cx.op
    else {
        return Err(OtherOp);
    };
    let (lhs, rhs) = (cx.x(), cx.args[1]);
    needs(cx.tensor(lhs).is_some() && cx.args.len() == 2, "a constant left side and no bias")?;
    let product = cx.last(
        Op::MatMul { transpose_lhs: !transpose_rhs, transpose_rhs: !transpose_lhs, activations, rescaling },
        &[rhs, lhs],
    )?;
    flipped(cx, product)
}

/// A few constant matrices, each applied to its own batch.
fn product_per_batch(cx: &mut Expander<'_>) -> Built {
    is_for(matches!(cx.op, Op::MatMul { .. }))?;
    let shape = cx.result_shape();
    let batches = count(&shape[..shape.len() - 2]);
    needs((2..=16).contains(&batches) && cx.tensor(cx.args[1]).is_some(), "2 to 16 constant matrices")?;
    let has_all = |&operand: &Val| count(&cx.shape(operand)[..cx.rank(operand) - 2]) == batches;
    needs(cx.args[..2].iter().all(has_all), "operands that are not broadcast")?;
    let mut parts = Vec::new();
    for batch in 0..batches {
        let mut operands = cx.args.to_vec();
        for operand in &mut operands[..2] {
            let own = cx.shape(*operand);
            let matrix = &own[own.len() - 2..];
            let stack = cx.reshape(*operand, &[&[batches], matrix].concat())?;
            *operand = cx.slice(stack, 0, batch, 1).and_then(|one| cx.reshape(one, matrix))?;
        }
        parts.push(cx.same_op(&operands)?);
    }
    cx.concat(0, &parts).and_then(|joined| cx.restore(joined))
}

fn separate_bias(cx: &mut Expander<'_>) -> Built {
    let is_linear = matches!(*cx.op, Op::MatMul { .. } | Op::Conv { .. } | Op::ConvTranspose { .. });
    let (&[x, weights, bias], true) = (cx.args, is_linear) else { return Err(OtherOp) };
    needs(cx.ty.dtype().is_float() && cx.ty(bias).element == cx.ty.element, "a float result and bias")?;
    cx.rounds();
    cx.same_op(&[x, weights]).and_then(|product| cx.bin(Binary::Add, product, bias))
}

fn product_as_convolution(cx: &mut Expander<'_>) -> Built {
    let Op::MatMul { transpose_lhs: false, transpose_rhs, activations: activations @ Activations::AsGiven, .. } =
        *cx.op
    else {
        return Err(OtherOp);
    };
    needs(cx.tensor(cx.args[1]).is_some() && cx.rank(cx.args[1]) == 2, "one constant matrix")?;
    let mut operands = cx.args.to_vec();
    let rows = if transpose_rhs { operands[1] } else { flipped(cx, operands[1])? };
    let (outputs, depth) = (cx.shape(rows)[0], cx.shape(rows)[1]);
    needs(depth > 0, "a matrix that is not empty")?;
    operands[0] = cx.reshape(cx.x(), &[1, 1, count(&cx.shape(cx.x())) / depth, depth])?;
    operands[1] = cx.reshape(rows, &[outputs, 1, 1, depth])?;
    cx.rounds();
    let window = vec![WindowAxis { size: 1, stride: 1, dilation: 1, before: 0, after: 0 }; 2];
    cx.last(Op::Conv { window, groups: 1, activations }, &operands).and_then(|result| cx.restore(result))
}

/// Float weights in place of quantized ones, and activations that are no longer rounded: closer to the trained model,
/// but not the same function.
fn dequantize_weights(cx: &mut Expander<'_>) -> Built {
    is_for(matches!(cx.op, Op::MatMul { .. } | Op::Conv { .. } | Op::ConvTranspose { .. }))?;
    let mut op = cx.op.clone();
    let (Op::MatMul { activations, .. } | Op::Conv { activations, .. } | Op::ConvTranspose { activations, .. }) =
        &mut op
    else {
        return Err(OtherOp);
    };
    let is_hybrid = cx.ty(cx.x()).dtype().is_float() && cx.ty(cx.args[1]).element.is_quantized();
    needs(is_hybrid, "quantized weights on float data")?;
    if std::mem::take(activations) == Activations::AsGiven {
        cx.rounds()
    } else {
        cx.approximates()
    }
    let mut operands = cx.args.to_vec();
    operands[1] = cx.convert(operands[1], cx.ty.dtype())?;
    cx.last(op, &operands)
}

/// A format's own kernel, such as a Fourier transform, as the products that it stands for.
fn open_routine(cx: &mut Expander<'_>) -> Built {
    let (Op::Routine(routine), operands) = (cx.op, cx.args) else { return Err(OtherOp) };
    cx.rounds();
    routine.0.expand(cx, operands).needing("a formula for this op on these operands")
}
