//! Whether a patch loses range or digits in float16 that the ops which it replaces have.

use inseam_eval::{Arithmetic, ArithmeticMap};
use inseam_ir::{DType, Exactness, Graph, GraphId, Module, Patch, Tensor, Value};
use inseam_ops::{Dialect, is_quantized_op, lower_node};

use crate::baseline::lean_interpreter;
use crate::crop::move_alike;
use crate::deviation::{WRONG, Yardstick, worst};
use crate::patch::{LOOP_LIMIT, Side, domains, may_crop};
use crate::sample::{Narrowing, Spread};
use crate::trials::{SCALES, Trial, Trials};

/// Runs both sides with every op in float16, at each scale. Says where the original is right and the patch is not.
///
/// What a move to a float16 device does to ops that were on the CPU is a matter for the whole model.
pub fn check_patch_in_float16(
    module: &Module,
    graph: GraphId,
    patch: &Patch,
    dialect: &dyn Dialect,
    ranges: &[Option<(f64, f64)>],
) -> Result<(), String> {
    if patch.region.inputs.is_empty() || !computes_floats(dialect, &patch.body) {
        return Ok(());
    }
    let inputs: Vec<&Value> = patch.region.inputs.iter().map(|&input| &module[graph][input]).collect();
    let [original, replacement] =
        [patch.region.to_graph(&module[graph]), patch.body.clone()].map(|body| Side::new(module, body, &inputs));
    let Ok(domains) = domains(&original, dialect, &inputs, ranges) else { return Ok(()) };
    let Ok(mut trials) = Trials::new(&inputs, &domains, 3) else { return Ok(()) };
    let [mut declared, mut before, mut intended, mut after] =
        [(&original, false), (&original, true), (&replacement, false), (&replacement, true)].map(|(side, float16)| {
            let graph = side.graph();
            let floats = graph.nodes().filter(|(_, node)| float16 && !is_quantized_op(dialect, graph, node));
            let arithmetic = ArithmeticMap::from_iter(floats.map(|(node, _)| ((side.id, node), Arithmetic::FLOAT16)));
            let mut interpreter =
                lean_interpreter(&side.module, dialect).with_loop_limit(LOOP_LIMIT).with_arithmetic(&arithmetic);
            move |inputs: &[Tensor]| interpreter.run(side.id, inputs).ok()
        });
    if trials.are_worth_cropping() && may_crop([&original, &replacement], dialect, &inputs) {
        let if_they_agree = |mut smaller| {
            let inputs = Trials::draw(&mut smaller, Trial::Seeded(Spread::Usual), Narrowing::None);
            (worst(&declared(&inputs)?, &after(&inputs)?, Yardstick::Output) < WRONG).then_some(smaller)
        };
        let smaller = trials.cropped(move_alike(original.graph(), replacement.graph(), dialect));
        trials = smaller.into_iter().find_map(if_they_agree).unwrap_or(trials);
    }
    for scale in [1.0].into_iter().chain(SCALES) {
        let inputs = trials.draw(Trial::Seeded(Spread::Between(-scale, scale)), Narrowing::None);
        let Some(expected) = declared(&inputs) else { continue };
        let deviation = |expected: &[Tensor], found: Option<Vec<Tensor>>| {
            found.map_or(f64::INFINITY, |found| worst(expected, &found, Yardstick::Output))
        };
        // An approximation is held to its own result in float32.
        let intended = (patch.exactness == Exactness::Approximate).then(|| intended(&inputs)).flatten();
        let new = deviation(intended.as_ref().unwrap_or(&expected), after(&inputs));
        if new > WRONG && deviation(&expected, before(&inputs)) < WRONG / 4.0 {
            let how = if new.is_finite() { format!("is off by {:.0}%", 100.0 * new) } else { "overflows".into() };
            return Err(format!("in float16 it {how} on operands within ±{scale}, where the original is right"));
        }
    }
    Ok(())
}

fn computes_floats(dialect: &dyn Dialect, body: &Graph) -> bool {
    let with_floats =
        body.nodes().filter(|(_, node)| node.outputs.iter().any(|&value| body[value].ty.dtype() == DType::F32));
    with_floats
        .filter_map(|(_, node)| lower_node(dialect, body, node).ok())
        .any(|lowered| lowered.program.instrs().iter().any(|instr| !instr.op.is_movement()))
}
