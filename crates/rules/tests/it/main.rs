mod built_in;
mod checking;
mod core_rules;
mod manual;
mod matching;
mod reading;

use inseam_rules::{Error, RuleSet};
use inseam_tflite::Tflite;

const HEADER: &str = "format 1\ndialect tflite\n";

fn read(rules: &str) -> Result<RuleSet, Error> {
    let mut set = RuleSet::default();
    set.add_file("my.rules", &format!("{HEADER}{rules}"), &Tflite).map(|()| set)
}

fn rules(text: &str) -> RuleSet {
    read(text).unwrap_or_else(|error| panic!("{error}"))
}
