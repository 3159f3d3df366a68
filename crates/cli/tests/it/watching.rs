//! The flags with which a run can be watched.

use crate::desk::Desk;

/// Two negations cancel, and the GPU refuses the rank of the sum.
fn desk() -> Desk {
    let desk = Desk::new();
    let text = r#"func.func @main(%x: tensor<1x2x3x4x5xf32> loc("x")) -> tensor<1x2x3x4x5xf32> {
  %a = "tfl.neg"(%x) : (tensor<1x2x3x4x5xf32>) -> tensor<1x2x3x4x5xf32>
  %b = "tfl.neg"(%a) : (tensor<1x2x3x4x5xf32>) -> tensor<1x2x3x4x5xf32>
  %c = "tfl.abs"(%b) : (tensor<1x2x3x4x5xf32>) -> tensor<1x2x3x4x5xf32>
  %d = "tfl.tanh"(%c) : (tensor<1x2x3x4x5xf32>) -> tensor<1x2x3x4x5xf32>
  %e = "tfl.sin"(%d) : (tensor<1x2x3x4x5xf32>) -> tensor<1x2x3x4x5xf32>
  %y = "tfl.exp"(%e) : (tensor<1x2x3x4x5xf32>) -> tensor<1x2x3x4x5xf32>
  return %y : tensor<1x2x3x4x5xf32>
}"#;
    desk.put("in.mlir", text);
    desk
}

fn standard_error(desk: &Desk, arguments: &str) -> String {
    String::from_utf8(desk.command(arguments).output().unwrap().stderr).unwrap()
}

#[test]
fn the_model_is_printed_after_a_stage_as_text_that_can_be_read() {
    let desk = desk();
    let after =
        |stage: &str| standard_error(&desk, &format!("fit in.mlir -t litert-gpu -o out.mlir --print-after {stage}"));
    let [prepared, simplified, legalized] = ["prepare", "simplify", "legalize"].map(after);
    assert!(prepared.starts_with("// After prepare") && prepared.contains("tfl.neg"));
    assert!(
        !simplified.contains("tfl.neg") && !simplified.contains("tfl.reshape") && legalized.contains("tfl.reshape")
    );
    desk.put("printed.mlir", legalized);
    desk.output("verify in.mlir printed.mlir", 0);
    assert!(desk.output("simplify in.mlir -o out.mlir --print-after legalize", 0).contains("did not run"));
}

#[test]
fn a_run_stops_after_any_number_of_rewrites() {
    let desk = desk();
    let stopped = |count: usize| {
        let summary = desk.output(&format!("fit in.mlir -t litert-gpu -o out.mlir --stop-after {count}"), 0);
        desk.output("verify in.mlir out.mlir", 0);
        (summary.contains("stopped after"), ["tfl.neg", "tfl.reshape"].map(|op| desk.text("out.mlir").contains(op)))
    };
    assert_eq!([0, 1, 99].map(stopped), [(true, [true, false]), (true, [false, false]), (false, [false, true])]);
    desk.refuses("simplify in.mlir -o out.mlir --stop-after 1 --precision float16", 2, "keeps its precision");
}

#[test]
fn why_lists_what_was_tried_for_one_op() {
    let desk = desk();
    let attempts = |flags: &str| desk.json(&format!("explain in.mlir -t litert-gpu {flags}"), 0)["attempts"].clone();
    let outcomes = |flags: &str| {
        let own = attempts(flags).as_array().unwrap().clone();
        assert!(own.iter().all(|attempt| attempt["location"] == "TANH #3"));
        let of_rank = own.into_iter().filter(|attempt| attempt["rewrite"].as_str().unwrap().starts_with("reduce-rank"));
        Vec::from_iter(of_rank.map(|attempt| attempt["outcome"].as_str().unwrap().to_owned()))
    };
    assert!(outcomes("--why TANH").contains(&"applied".into()));
    assert_eq!(outcomes("--why #3"), outcomes("--why tanh"));
    assert!(!outcomes("--why TANH --skip-rule reduce-rank").contains(&"applied".into()));
    assert!(attempts("--no-advice").is_null());
    desk.refuses("explain in.mlir -t litert-gpu --why TANG", 2, "no op has a type or a name");
}

#[test]
fn a_trace_has_each_rewrite_with_its_outcome() {
    let trace = standard_error(&desk(), "simplify in.mlir -o out.mlir --trace");
    assert!(trace.lines().any(|line| line.contains("NEG #1") && line.ends_with("outcome=applied")), "{trace}");
}
