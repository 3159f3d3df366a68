//! `check` finds each kind of faulty rule.

use inseam_rules::{Report, check};
use inseam_tflite::Tflite;

use crate::rules;

fn check_last(text: &str) -> Report {
    let set = rules(text);
    check(set.iter().last().unwrap(), &set, &Tflite)
}

fn assert_problem(text: &str, message: &str) {
    let problems = check_last(text).problems;
    assert!(problems.iter().any(|problem| problem.to_string().contains(message)), "{text}: {problems:#?}");
}

#[test]
fn a_sound_rule_passes_even_without_examples() {
    let report = check_last("simplify exact r \"\" match ABS(NEG(x)) into ABS(x)");
    assert!(report.problems.is_empty() && report.compared > 0, "{report:#?}");
}

#[test]
fn the_class_sets_how_far_results_may_differ() {
    let cases = [
        ("DIV(x, 3) into MUL(x, 1 / 3)", "exact", "rounding"),
        ("DIV(x, 3) into MUL(x, 0.333)", "rounding", "approximate"),
    ];
    for (rule, too_strict, class) in cases {
        assert_problem(&format!("alternative {too_strict} r \"\" match {rule}"), "the results differ");
        assert_eq!(check_last(&format!("alternative {class} r \"\" match {rule}")).problems, []);
    }
    assert_problem("alternative approximate r \"\" match ABS(x) into x", "the results differ");
}

#[test]
fn variations_of_an_example_find_a_missing_condition() {
    let rule = "simplify exact r \"\" match MUL(x, k) when uniform(k) >= 1 into x fires x: float32[n], k = 1";
    assert_problem(rule, "the results differ");
    let rule = "alternative exact r \"\" match SOFTMAX(x){beta} into SOFTMAX(ADD(x, 0)){beta = 1}
        fires x: float32[n, c], beta = 1";
    assert_problem(rule, "the results differ");
}

#[test]
fn examples_must_be_valid_and_true() {
    let rule = "simplify exact r \"\" match MAXIMUM(x, y) when x == y into x";
    assert_problem(&format!("{rule} fires x: float32[n]"), "should fire, but `x == y` is false");
    assert_problem(&format!("{rule} declines x: float32[n], y = x"), "should decline, but fires");
    assert_problem(&format!("{rule} declines x: float32[2], y: float32[3]"), "not valid for MAXIMUM(x, y)");
    assert_problem(&format!("{rule} fires x: const float32[100000, 100000]"), "more than");
}

#[test]
fn rules_that_cannot_fire_are_found() {
    assert_problem("simplify exact r \"\" match NEG(x) when rank(x) < 0 into x", "never fired");
    let first = "exact first \"\" match MAXIMUM(x, NEG(x)) into ABS(x)\n";
    let duplicate = "exact second \"\" match MAXIMUM(NEG(y), y) into ABS(y)";
    let narrower = "exact second \"\" match MAXIMUM(x, NEG(x)) when rank(x) == 2 into ABS(NEG(x))";
    assert_problem(&format!("alternative {first} alternative {duplicate}"), "`first` at my.rules:3 comes first");
    assert_problem(&format!("simplify {first} simplify {narrower}"), "`first` at my.rules:3 comes first");
    assert_eq!(check_last(&format!("alternative {first} alternative {narrower}")).problems, []);
}

#[test]
fn each_choice_of_a_pattern_needs_an_example() {
    let rule = "simplify exact r \"\" match ABS(op:NEG|ABS(x)) into ABS(x) fires x: float32[n], op = NEG";
    assert_problem(rule, "no example fires on ABS(ABS(x))");
}

#[test]
fn a_simplification_must_come_to_an_end() {
    assert_problem("simplify exact r \"\" match ADD(x, y) into ADD(y, x) fires x: float32[n]", "keeps firing");
}
