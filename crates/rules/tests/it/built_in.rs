//! Every rule under `rules/` fires, declines and computes as its examples say.

use std::collections::{HashMap, HashSet};
use std::path::Path;

use inseam_onnx::Onnx;
use inseam_ops::Dialect;
use inseam_rules::{RuleSet, check};
use inseam_tflite::Tflite;

/// Each rule is in one of these sets. The rules of devices are never loaded with the others.
fn built_in() -> [(RuleSet, &'static dyn Dialect); 5] {
    let sets: [(&str, &dyn Dialect); _] = [
        ("rules", &Tflite),
        ("rules/devices", &Tflite),
        ("rules", Onnx::at(23)),
        ("rules/devices", Onnx::at(23)),
        ("rules", Onnx::at(10)),
    ];
    sets.map(|(folder, dialect)| (in_folder(folder, dialect), dialect))
}

fn in_folder(name: &str, dialect: &dyn Dialect) -> RuleSet {
    let entries = Path::new(env!("CARGO_MANIFEST_DIR")).join("../..").join(name).read_dir().unwrap();
    let mut paths: Vec<_> = entries.map(|entry| entry.unwrap().path()).filter(|path| path.is_file()).collect();
    paths.sort();
    let mut rules = RuleSet::default();
    for path in paths {
        let (name, text) = (path.file_name().unwrap().to_string_lossy(), std::fs::read_to_string(&path).unwrap());
        if [dialect.name(), "core"].contains(&&*RuleSet::dialect_of(&text).unwrap()) {
            let added = rules.add_file(&name, &text, dialect);
            added.unwrap_or_else(|error| panic!("in revision {}: {error}", dialect.revision()));
        }
    }
    rules
}

#[test]
fn every_rule_passes_its_check() {
    let (mut seen, mut problems, mut idle) = (HashSet::new(), Vec::new(), HashMap::new());
    for (rules, dialect) in built_in() {
        for rule in rules.iter().filter(|rule| seen.insert((dialect.name(), rule.name().to_owned()))) {
            let report = check(rule, &rules, dialect);
            problems.extend(report.problems.iter().map(ToString::to_string));
            *idle.entry(rule.name().to_owned()).or_insert(rule.is_core()) &= report.compared_in_format == 0;
        }
    }
    problems.extend(idle.iter().filter(|(_, is_idle)| **is_idle).map(|(name, _)| format!("{name} fires in no format")));
    assert!(problems.is_empty(), "{}", problems.join("\n\n"));
}

#[test]
fn each_opset_reads_the_rules_that_are_meant_for_it() {
    for opset in 1..=30 {
        let rules = in_folder("rules", Onnx::at(opset));
        let has = ["fold-listed-pad-into-conv", "fold-pad-into-conv"].map(|name| rules.get(name).is_some());
        // An opset from the future has no known ops at all.
        assert_eq!(has, if (11..30).contains(&opset) { [false, true] } else { [true, false] });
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
