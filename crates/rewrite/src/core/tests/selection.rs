//! Choosing and pricing the native ops of a program.

use inseam_ir::Graph;
use inseam_ops::{Binary, Unary};
use inseam_rules::RuleSet;
use inseam_targets::Target;
use inseam_tflite::Tflite;

use super::*;
use crate::Settings;
use crate::core::{Price, Selector, units};

fn device(tables: &str) -> Target {
    let rates =
        |time| format!("[{{ overhead = {time}, macs_per_us = inf, arithmetic_per_us = inf, bytes_per_us = inf }}]");
    let text =
        format!("format = 1\ndialect = 'tflite'\ncost = {{ device = {}, host = {} }}\n{tables}", rates(1), rates(7));
    Target::load("device", &|_| Some(text.clone())).unwrap()
}

/// The native ops of the program, and the price of its first unit.
fn selected(program: &Program, tables: &str) -> (String, Price) {
    let (rules, target, mut graph) = (RuleSet::default(), device(tables), Graph::default());
    let selector = Selector::new(Settings::new(&Tflite, &rules), Some(&target));
    graph.add_input("", program.ty(program.inputs()[0]).clone());
    let outputs = selector.emit_into(program, &mut graph).unwrap();
    graph.set_outputs(outputs);
    let ops = Vec::from_iter(graph.order().into_iter().map(|node| &*graph[node].op)).join(" ");
    (ops, selector.price(program, &units(program)[0]))
}

fn clamped_sum(is_sum_needed: bool) -> Program {
    let (mut p, x) = starting_with(&[2, 3]);
    let sum = p.binary(Binary::Add, x, x).unwrap();
    p.outputs = vec![p.unary(Unary::Clamp { low: 0.0, high: 6.0 }, sum).unwrap()];
    p.outputs.extend(is_sum_needed.then_some(sum));
    p
}

#[test]
fn a_clamp_is_fused_unless_the_unclamped_value_is_needed() {
    assert_eq!(selected(&clamped_sum(false), "any_op = true").0, "ADD");
    assert_eq!(selected(&clamped_sum(true), "any_op = true").0, "ADD RELU6");
}

#[test]
fn the_op_that_the_target_takes_is_selected() {
    let (mut p, x) = starting_with(&[4, 3]);
    p.outputs = vec![p.slice_axis(x, 0, inseam_ops::SliceAxis::range(1, 2)).unwrap()];
    for op in ["SLICE", "STRIDED_SLICE"] {
        assert_eq!(selected(&p, &format!("[[accept]]\nops = ['{op}']")).0, op);
    }
}

#[test]
fn a_price_tells_an_absent_op_from_a_limit_and_from_a_fault() {
    let price = |tables: &str| {
        let Price { faults, refused, microseconds, is_absent, .. } = selected(&clamped_sum(true), tables).1;
        (faults, refused, microseconds, is_absent)
    };
    assert_eq!(price("any_op = true"), (0, 0, 1.0, false));
    assert_eq!(price(""), (0, 1, 7.0, true));
    assert_eq!(price("any_op = true\n[all_ops]\nmax_rank = 1"), (0, 1, 7.0, false));
    assert_eq!(price("any_op = true\n[[miscomputed]]\nreason = 'wrong'").0, 1);
}
