//! Matrix products.

use inseam_ops::{Activations, Rescaling, SelectedOperand};

use super::meaning::divided;
use super::prelude::*;
use super::weights::{ASYMMETRIC, BIAS_TYPE, activations, names_bias_type, runs, selected_weights, weighted};
use crate::flat::bytes;

const FULLY_CONNECTED_OPTIONS: Layout = &[
    ACTIVATION,
    choice("weights_format", &["DEFAULT", "SHUFFLED4x16INT8"]),
    flag("keep_num_dims"),
    ASYMMETRIC,
    BIAS_TYPE,
    bytes("quant_spec").omitted_if_empty(),
];

pub fn ops() -> Vec<OpDef> {
    let asymmetric_hybrid = |n: &Usage<'_>| n.weighs(F32, I8) && n.node.flag(ASYMMETRIC.name);
    vec![
        op(9, "FULLY_CONNECTED", 2..=3, "1.5")
            .options(8, FULLY_CONNECTED_OPTIONS)
            .versions([
                when(14, "2.21", |n| n.is(1, &[I2])),
                when(13, "2.18", |n| n.weighs(I16, I4)),
                when(12, "2.17", |n| n.weighs(F32, I8) && n.has_scales_along(1, 0)),
                when(11, "2.15", |n| n.weighs(I16, I8) && names_bias_type(n)),
                when(8, "2.3", has_sparse_weights),
                when(7, "2.3", |n| n.weighs(I16, I16)),
                when(6, "2.1", |n| n.node.operands().len() == 2),
                when(5, "2.0", |n| n.node.flag("keep_num_dims")),
                when(4, "1.14", |n| n.weighs(I8, I8)),
                when(10, "2.11", |n| n.weighs(I8, I4)),
                when(9, "2.3", asymmetric_hybrid),
                when(3, "1.14", |n| n.weighs(F32, I8)),
                when(2, "1.10", |n| n.node.word("weights_format") != "DEFAULT"),
            ])
            .means(fully_connected)
            .selects(select_fully_connected),
        op(126, "BATCH_MATMUL", 2..=2, "2.3")
            .options(101, const { &[flag("adj_x"), flag("adj_y"), ASYMMETRIC] })
            .versions([typed(3, "2.4", &[I16]), typed(2, "2.3", &[I8]), when(4, "2.5", asymmetric_hybrid)])
            .means(batch_matmul)
            .selects(select_batch_matmul),
    ]
}

fn has_sparse_weights(n: &Usage<'_>) -> bool {
    let decoder = n.node.input(1).and_then(|weights| n.graph[weights].constant()?.decoder.as_ref());
    decoder.is_some_and(|decoder| decoder.encoding() == "sparse")
}

fn fully_connected(cx: &mut Lowering<'_>) -> Result<Val> {
    let node = cx.node;
    if node.word("weights_format") != "DEFAULT" || !node.bytes("quant_spec").is_empty() {
        unsupported!("weights in a special format");
    }
    let (mut x, weights) = (cx.operand(0)?, cx.operand(1)?);
    let [units, depth] = &cx.dims(weights)[..] else {
        return Err(Undefined::Invalid(format!("its weights cannot be {}", cx.ty(weights))));
    };
    let (mut dims, keeps_rank) = (cx.dims(x), node.flag("keep_num_dims"));
    if !(dims.len() == 2 && (keeps_rank || dims[1] == *depth) || dims.len() > 2 && keeps_rank) {
        x = cx.reshape(x, [divided(&Dim::product(&dims), depth)?, depth.clone()])?;
    }
    // The kernel for 4-bit weights, which serves all but the smallest matrices, knows no zero points.
    let is_4_bit = cx.ty(weights).dtype() == I4
        && cx.tensor(weights).is_some_and(|w| w.shape()[0] >= 4 && w.shape()[1] >= 32 && w.shape()[1] % 2 == 0);
    let activations = activations(&cx.element(x), &cx.element(weights), node.flag(ASYMMETRIC.name) && !is_4_bit)?;
    let has_wide_bias = cx.has(2) && cx.operand_type(2)?.dtype() == I64 || node.word(BIAS_TYPE.name) == "INT64";
    let is_wide = cx.ty(x).dtype() == I16 && (has_wide_bias || cx.ty(weights).dtype() == I16);
    let rescaling = if is_wide { Rescaling::Nearest } else { Rescaling::HalvesUp };
    let y =
        weighted(cx, Op::MatMul { transpose_lhs: false, transpose_rhs: true, activations, rescaling }, x, weights, 2)?;
    if keeps_rank && dims.len() < 2 {
        require!(dims.pop().is_some_and(|last| last.may_equal(depth)), "its input must end in an axis of {depth}");
        return cx.reshape(y, [units.clone()]);
    }
    Ok(y)
}

fn select_fully_connected(r: &Request<'_>) -> Option<Selection> {
    let &Op::MatMul { transpose_lhs: false, transpose_rhs, activations, .. } = r.op else { return None };
    let order = if transpose_rhs { [0, 1] } else { [1, 0] };
    (r.operands[1].ty.rank() == 2 && runs(r, activations, order[0])).then_some(())?;
    let bias = if r.operands.len() > 2 { SelectedOperand::Given(2) } else { SelectedOperand::Absent };
    let form = form().given(0).operand(selected_weights(&r.operands[1], &order)?).operand(bias);
    Some(
        form.with("keep_num_dims", r.x().rank() > 2)
            .with(ASYMMETRIC.name, activations == Activations::DynamicAsymmetric),
    )
}

fn batch_matmul(cx: &mut Lowering<'_>) -> Result<Val> {
    let (node, lhs, rhs) = (cx.node, cx.operand(0)?, cx.operand(1)?);
    if cx.ty(lhs).element.is_quantized() && !cx.result_element(lhs).is_quantized() {
        unsupported!("a product of quantized matrices that is not rescaled");
    }
    let activations = activations(&cx.element(lhs), &cx.element(rhs), node.flag(ASYMMETRIC.name))?;
    let rescaling = match cx.ty(lhs).dtype() {
        I8 => Rescaling::HalvesAway,
        I16 => Rescaling::Short,
        _ => Rescaling::default(),
    };
    let op =
        Op::MatMul { transpose_lhs: node.flag("adj_x"), transpose_rhs: node.flag("adj_y"), activations, rescaling };
    weighted(cx, op, lhs, rhs, 2)
}

fn select_batch_matmul(r: &Request<'_>) -> Option<Selection> {
    let (&Op::MatMul { transpose_lhs, transpose_rhs, activations, .. }, [_, rhs]) = (r.op, r.operands) else {
        return None;
    };
    let types_fit = match activations {
        Activations::AsGiven => Types(&[F32], &[I8, I16]).admit_alike(r.types()),
        _ => rhs.ty.element.per_tensor().is_some() && r.x().dtype() == F32 && runs(r, activations, 0),
    };
    let form = r.as_given().with("adj_x", transpose_lhs).with("adj_y", transpose_rhs);
    (types_fit && r.y().rank() <= 5).then(|| form.with(ASYMMETRIC.name, activations == Activations::DynamicAsymmetric))
}
