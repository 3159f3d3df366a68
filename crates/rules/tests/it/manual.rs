//! Keeps `docs/rules.md` true.

use inseam_expr::FUNCTIONS;
use inseam_ops::Dialect;
use inseam_rules::{Core, RuleSet, check};
use inseam_tflite::Tflite;

const MANUAL: &str = include_str!("../../../../docs/rules.md");

#[test]
fn the_manual_lists_the_functions() {
    let row = |function: &inseam_expr::Function| {
        let parameters: Vec<String> = function.parameters.iter().map(|(name, ty)| format!("{name}: {ty}")).collect();
        format!("| `{}({})` | `{}` | {} |\n", function.name, parameters.join(", "), function.result, function.doc)
    };
    let table = format!("| --- | --- | --- |\n{}", FUNCTIONS.iter().map(row).collect::<String>());
    assert!(MANUAL.replace('\r', "").ends_with(&table), "docs/rules.md should end with:\n{table}");
}

#[test]
fn the_manual_lists_the_core_ops() {
    let is_listed = |op: &&str| ["`", "{"].iter().any(|end| MANUAL.contains(&format!("`{op}{end}")));
    assert_eq!(Core.ops().into_iter().find(|op| !is_listed(op)), None);
}

#[test]
fn the_rules_in_the_manual_pass_their_check() {
    let blocks = MANUAL.split("```rules").skip(1).filter_map(|rest| rest.split_once('\n')?.1.split("```").next());
    let mut rules = RuleSet::default();
    for file in blocks.collect::<String>().split("format 1").skip(1) {
        rules.add_file("rules.md", &format!("format 1{file}"), &Tflite).unwrap_or_else(|error| panic!("{error}"));
    }
    for rule in rules.iter() {
        assert_eq!(check(rule, &rules, &Tflite).problems, [], "{}", rule.name());
    }
}
