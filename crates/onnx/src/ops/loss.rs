//! Losses.

use super::index::gather_elements;
use super::prelude::*;
use super::reduce::log_softmax;

pub fn ops(_: i64) -> Vec<OpDef> {
    let def = |name| op(name, 12, 2..=3).attr("ignore_index", UNSET).attr("reduction", "mean");
    vec![
        def("NegativeLogLikelihoodLoss").means(|cx| cx.wide(0).and_then(|logs| loss(cx, logs))),
        def("SoftmaxCrossEntropyLoss").means_all(|cx| {
            let logs = cx.wide(0).and_then(|scores| log_softmax(cx, scores, 1))?;
            Ok(vec![loss(cx, logs)?, cx.narrow(logs)?])
        }),
    ]
}

fn loss(cx: &mut Lowering<'_>, logs: Val) -> Result<Val> {
    let labels = cx.operand(1).and_then(|labels| cx.cast(labels, I64))?;
    let ignored = Tensor::from_ints(I64, Vec::new(), &[cx.int("ignore_index")]);
    let ignored = cx.constant(ignored);
    let counts = cx.binary(Binary::NotEqual, labels, ignored)?;
    let labels = cx.select(counts, labels, 0.0)?;
    let weights =
        if cx.has(2) { cx.wide(2).and_then(|all| cx.take(all, 0, labels))? } else { cx.scalar_like(logs, 1.0)? };
    let weights = cx.select(counts, weights, 0.0)?;
    let picked = cx.unsqueeze(labels, 1).and_then(|labels| gather_elements(cx, logs, labels, 1))?;
    let picked = cx.squeeze(picked, 1).and_then(|picked| cx.unary(Unary::Neg, picked))?;
    let losses = cx.select(counts, picked, 0.0).and_then(|picked| cx.mul(picked, weights))?;
    let sum = Op::Reduce { kind: Reduction::Sum, axes: (0..cx.rank(losses)).collect(), keep_dims: false };
    let result = match cx.word("reduction") {
        "none" => losses,
        "sum" => cx.emit(sum, &[losses])?,
        "mean" => {
            let (total, weight) = (cx.emit(sum.clone(), &[losses])?, cx.emit(sum, &[weights])?);
            cx.div(total, weight)?
        }
        other => unsupported!("the reduction `{other}`"),
    };
    cx.narrow(result)
}
