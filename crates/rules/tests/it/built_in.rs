//! Every rule under `rules/` fires, declines and computes as its examples say.

use std::path::Path;

use inseam_rules::{RuleSet, check};
use inseam_tflite::Tflite;

fn built_in() -> RuleSet {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../rules");
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let mut rules = RuleSet::default();
    for path in paths {
        let (name, text) = (path.file_name().unwrap().to_string_lossy(), std::fs::read_to_string(&path).unwrap());
        rules.add_file(&name, &text, &Tflite).unwrap_or_else(|error| panic!("{error}"));
    }
    rules
}

#[test]
fn every_rule_passes_its_check() {
    let rules = built_in();
    let problems = rules.iter().flat_map(|rule| check(rule, &rules, &Tflite).problems);
    let problems: Vec<String> = problems.map(|problem| problem.to_string()).collect();
    assert!(problems.is_empty(), "{}", problems.join("\n\n"));
}

#[test]
fn every_rule_has_examples_of_both_kinds() {
    let rules = built_in();
    assert!(rules.iter().count() > 0);
    for rule in rules.iter() {
        let (firing, declining) = rule.example_counts();
        assert!(firing > 0 && declining > 0, "{} needs a `fires` and a `declines` example", rule.name());
    }
}
