//! Every rule under `rules/` fires, declines and computes as its examples say.

use std::path::Path;

use inseam_onnx::Onnx;
use inseam_ops::Dialect;
use inseam_rules::{RuleSet, check};
use inseam_tflite::Tflite;

fn built_in() -> [(RuleSet, &'static dyn Dialect); 2] {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../rules");
    let mut paths: Vec<_> = folder.read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    let mut sets = [&Tflite as &dyn Dialect, Onnx::at(21)].map(|dialect| (RuleSet::default(), dialect));
    for path in paths {
        let (name, text) = (path.file_name().unwrap().to_string_lossy(), std::fs::read_to_string(&path).unwrap());
        let own = RuleSet::dialect_of(&text).unwrap();
        let (rules, dialect) = sets.iter_mut().find(|(_, dialect)| dialect.name() == own).unwrap();
        rules.add_file(&name, &text, *dialect).unwrap_or_else(|error| panic!("{error}"));
    }
    sets
}

#[test]
fn every_rule_passes_its_check() {
    for (rules, dialect) in built_in() {
        let problems = rules.iter().flat_map(|rule| check(rule, &rules, dialect).problems);
        let problems: Vec<String> = problems.map(|problem| problem.to_string()).collect();
        assert!(problems.is_empty(), "{}", problems.join("\n\n"));
    }
}

#[test]
fn every_rule_has_examples_of_both_kinds() {
    for (rules, _) in built_in() {
        assert!(rules.iter().count() > 0);
        for rule in rules.iter() {
            let (firing, declining) = rule.example_counts();
            assert!(firing > 0 && declining > 0, "{} needs a `fires` and a `declines` example", rule.name());
        }
    }
}
