//! Rules on core ops, as a user of the command meets them.

use crate::desk::Desk;

const RULE: &str = r#"format 1
dialect core

simplify exact abs-of-negation "|-x| is |x|." also my-rules
  match Abs(Neg(x))
  when not is_quantized(x)
  into Abs(x)
  fires x: float32[n, c]
"#;

fn desk_with(first: &str, second: &str) -> Desk {
    let desk = Desk::new();
    desk.put("my.rules", RULE);
    let text = format!(
        r#"func.func @main(%x: tensor<4xf32> loc("x")) -> tensor<4xf32> {{
  %a = "{first}"(%x) : (tensor<4xf32>) -> tensor<4xf32>
  %y = "{second}"(%a) : (tensor<4xf32>) -> tensor<4xf32>
  return %y : tensor<4xf32>
}}"#
    );
    desk.put("in.mlir", text);
    desk
}

#[test]
fn one_rule_in_one_file_fires_on_both_formats() {
    for (first, second) in [("tfl.neg", "tfl.abs"), ("onnx.Neg", "onnx.Abs")] {
        let desk = desk_with(first, second);
        let is_negated = |flags: &str| {
            desk.output(&format!("simplify in.mlir -o out.mlir{flags}"), 0);
            desk.text("out.mlir").contains(first)
        };
        assert!(is_negated(""));
        assert!(!is_negated(" --rules my.rules"));
        assert!(is_negated(" --rules my.rules --skip-rule abs-of-negation"));
        assert!(is_negated(" --rules my.rules --skip-rule my-rules"));
    }
}

#[test]
fn a_core_rule_is_listed_and_checked_once() {
    let desk = desk_with("tfl.neg", "tfl.abs");
    let listed = desk.json("rules list my.rules", 0);
    let own = listed["rules"].as_array().unwrap().iter().filter(|rule| rule["name"] == "abs-of-negation");
    assert_eq!(Vec::from_iter(own.map(|rule| rule["format"].as_str())), [Some("any")]);
    assert!(desk.output("rules check my.rules", 0).ends_with("1 passed, 0 failed\n"));
    assert!(desk.output("rules check my.rules --only my-rules", 0).ends_with("1 passed, 0 failed\n"));
    desk.put("my.rules", RULE.replace("into Abs(x)", "into Neg(x)"));
    assert!(desk.output("rules check my.rules", 1).ends_with("0 passed, 1 failed\n"));
}

#[test]
fn the_names_of_merged_rules_still_select_them() {
    let names = "drop-factor-of-one drop-term-of-zero join-constant-factors drop-decided-choice drop-idle-logic skip-wider-cast";
    let flags = String::from_iter(names.split(' ').map(|name| format!(" --skip-rule {name}")));
    desk_with("onnx.Neg", "onnx.Abs").output(&format!("simplify in.mlir -o out.mlir{flags}"), 0);
}

#[test]
fn a_users_expansion_is_tried_within_the_legalizers_search() {
    let desk = desk_with("tfl.exp", "tfl.log");
    let target = "format = 1
dialect = 'tflite'
objective = 'placement'
accept = [{ ops = ['EXP', 'MUL', 'MAXIMUM', 'TANH'] }]
[cost]
basis = 'estimates'
launch = 100
transfer = 20
transfer_bytes_per_us = 2000
device = [{ overhead = 2, macs_per_us = 100000, arithmetic_per_us = 10000, bytes_per_us = 10000 }]
host = [{ overhead = 1, macs_per_us = 2000, arithmetic_per_us = 1000, bytes_per_us = 4000 }]";
    desk.put("npu.toml", target);
    let rule = r#"format 1 dialect core expand approximate log-by-tanh "" match Log(x) into Tanh(Abs(x))"#;
    desk.put("my.rules", rule);
    let fitted = |flags: &str| {
        desk.command(&format!("fit in.mlir -o out.mlir --target npu.toml --rules my.rules --no-verify{flags}"))
            .assert()
            .success();
        desk.text("out.mlir")
    };
    // The target lacks the rule's `Abs`, which a built-in expansion turns into a maximum of `x` and `x * -1`.
    let expanded = fitted(" --approximate");
    assert!(expanded.contains("tfl.maximum") && !expanded.contains("tfl.log"), "{expanded}");
    assert!(fitted("").contains("tfl.log"));
    assert!(fitted(" --approximate --skip-rule log-by-tanh").contains("tfl.log"));
}

#[test]
fn a_rule_that_overflows_float16_fails_its_check() {
    let desk = desk_with("tfl.neg", "tfl.abs");
    let late = RULE.replace("exact", "rounding").replace("into Abs(x)", "into Div(Abs(Mul(x, 4096)), 4096)");
    desk.put("my.rules", late.replace("not is_quantized(x)", "dtype(x) == float32"));
    assert!(desk.output("rules check my.rules", 1).contains("in float16 it overflows"));
}
