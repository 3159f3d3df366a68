//! An expansion declines for a reason of its own, never by running into a type error.

use std::borrow::Cow;

use inseam_ir::Dim;

use super::*;

/// The sample on other element types and shapes, where its op allows those.
fn variations(sample: &Sample) -> Vec<Sample> {
    let is_data = |arg: &Arg| arg.0.element == sample.args[0].0.element;
    let changed = |change: &dyn Fn(&Arg) -> Arg| Sample {
        args: sample.args.iter().map(|arg| if is_data(arg) { change(arg) } else { arg.clone() }).collect(),
        ..sample.clone()
    };
    let mut all = vec![sample.clone()];
    let elements = [F16, F32, F64, I8, U8, I32, I64].map(Element::from);
    for element in elements.into_iter().chain([q8(0.5, 1), Element::quantized(I16, 0.5, 0)]) {
        let retyped = changed(&|arg| Arg(arg.0.with_element(element.clone()), (1.0, 2.0), arg.2));
        all.push(Sample { element: None, ..retyped.clone() });
        all.extend(
            (element.is_quantized() && !matches!(sample.op, Op::ArgExtreme { .. }))
                .then(|| retyped.giving(q8(0.25, -3))),
        );
    }
    for length in [Dim::Unknown, 0.into(), 1.into()] {
        let first_axis = |dims: &[Dim]| {
            Vec::from_iter(dims.iter().take(1).map(|_| length.clone()).chain(dims.iter().skip(1).cloned()))
        };
        all.push(changed(&|arg| {
            if arg.2 { arg.clone() } else { Arg(arg.0.with_dims(first_axis(arg.0.dims())), arg.1, false) }
        }));
    }
    all.push(changed(&|arg| Arg(arg.0.with_dims([0usize; 0]), arg.1, arg.2)));
    all
}

#[test]
fn no_expansion_builds_anything_ill_typed() {
    let (mut faults, mut tried) = (BTreeSet::new(), 0);
    for sample in all_samples().iter().flat_map(variations) {
        let Ok(mut isolated) = sample.try_isolating() else { continue };
        isolated.limits.is_single_precision = tried % 2 == 0;
        tried += 1;
        for (expansion, variant) in ways() {
            if let Err(Declined::IllTyped(why)) = isolated.expanded(expansion, variant) {
                faults.insert(format!("{} on {:?} giving {}: {why}\n", expansion.name, sample.op, isolated.ty));
            }
        }
    }
    assert!(tried > 1000, "only {tried} samples are well typed");
    assert!(faults.is_empty(), "{}", Vec::from_iter(faults).concat());
}

#[test]
fn the_three_reasons_are_told_apart() {
    let isolated = bin(Pow, float(&[2]), number(2.5)).isolated();
    let reason = |expansion: &Expansion| isolated.expanded(expansion, 0).unwrap_err();
    assert_eq!(reason(named("erf-by-tanh")), Declined::OtherOp);
    let wants_integers = bin(Div, float(&[2]), float(&[2])).isolated().expanded(named("floor_div_in_floats"), 0);
    assert_eq!(wants_integers.unwrap_err(), Declined::OtherOp);
    let too_small = un(Unary::Exp, float(&[100])).isolated().expanded(named("elementwise_in_parts"), 0);
    assert_eq!(too_small.unwrap_err().to_string(), "it needs an axis that is longer than the target's limit");

    let breaks_a_rule =
        Expansion { build: super::super::Builder::Function(|cx| cx.reshape(cx.x(), &[3])), ..*named("erf-by-tanh") };
    assert_eq!(reason(&breaks_a_rule), Declined::IllTyped("cannot reshape [2] to [3]".into()));
    let gives_another_type =
        Expansion { build: super::super::Builder::Function(|cx| cx.cast(cx.x(), I32)), ..breaks_a_rule };
    assert!(matches!(reason(&gives_another_type), Declined::IllTyped(_)));
}

#[test]
fn an_expansion_for_another_op_leaves_the_program_uncopied() {
    for isolated in all_samples().iter().map(Sample::isolated) {
        for (expansion, variant) in ways() {
            let mut cx = isolated.expander(variant);
            if expansion.build.run(&mut cx) == Err(Declined::OtherOp) {
                assert!(matches!(cx.program, Cow::Borrowed(_)), "{} on {:?}", expansion.name, isolated.op);
            }
        }
    }
}
