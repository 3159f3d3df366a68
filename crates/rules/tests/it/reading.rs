use inseam_ir::Exactness;
use inseam_rules::{Anchor, Role, RuleSet};
use inseam_tflite::Tflite;

use crate::{HEADER, read, rules};

const RULE: &str = "alternative rounding pow-2 \"Doc.\"\n  match SQUARE(x) or MUL|ADD(x, x)\n  into POW(x, 2)\n";

fn candidates(set: &RuleSet, op: &str) -> usize {
    let mut graph = inseam_ir::Graph::default();
    let node = graph.add_node(inseam_ir::Node::new(op, [None]));
    set.candidates(&Anchor::new(&Tflite, &graph, node), &[Role::Alternative]).len()
}

#[test]
fn a_rule_is_described_and_found_by_its_roots() {
    let mut set = rules(RULE);
    let rule = set.get("pow-2").unwrap();
    assert_eq!((rule.doc(), rule.role(), rule.exactness()), ("Doc.", Role::Alternative, Exactness::Rounding));
    assert_eq!(rule.place(), "my.rules:3");
    assert_eq!(["SQUARE", "MUL", "ADD", "POW"].map(|op| candidates(&set, op)), [1, 1, 1, 0]);
    set.retain(|rule| rule.name() != "pow-2");
    assert_eq!(candidates(&set, "MUL"), 0);
}

#[test]
fn windows_files_are_read() {
    let mut set = RuleSet::default();
    set.add_file("a", &format!("\u{feff}# Note\n{HEADER}{RULE}").replace('\n', "\r\n"), &Tflite).unwrap();
    assert_eq!(set.get("pow-2").unwrap().place(), "a:4");
}

#[test]
fn a_file_states_its_format_and_dialect() {
    let cases = [
        ("", "starts with `format 1`"),
        (RULE, "starts with `format 1`"),
        ("format 2 dialect tflite", "has format 2"),
        ("format 1 dialect onnx", "for `onnx`, not for `tflite`"),
    ];
    for (text, message) in cases {
        let error = RuleSet::default().add_file("a", text, &Tflite).unwrap_err().to_string();
        assert!(error.contains(message), "{error}");
    }
}

#[test]
fn a_file_with_a_name_that_is_taken_adds_nothing() {
    let mut set = rules(RULE);
    let error = set.add_file("b", &format!("{HEADER}{}{RULE}", RULE.replace("pow-2", "other")), &Tflite).unwrap_err();
    assert!(error.to_string().contains("a rule at my.rules:3 has this name"), "{error}");
    assert_eq!(set.iter().count(), 1);
}

#[test]
fn faults_name_their_cause_line_and_column() {
    // `@` marks where the fault is.
    let cases = [
        ("match @CONV2D(x, w) into x", "unknown op `CONV2D`; did you mean `CONV_2D`?"),
        ("match NEG(x) into @NEGG(x)", "unknown op `NEGG`"),
        ("match @ADD(x) into x", "too few operands: ADD takes at least 2"),
        ("match NEG(x) into @NEG(x, x)", "too many operands: NEG takes at most 1"),
        ("match ADD(x, y){@fused_activation} into x", "did you mean `fused_activation_function`?"),
        ("match ADD(x, y){...@[\"strides_w\"]} into x", "no op has an attribute `strides_w`"),
        ("match NEG(x) into GELU(x){approximate = @1}", "expected condition, found number"),
        ("match NEG(x) into @y", "unknown name `y`"),
        ("match NEG(x) when @rank(x) into x", "expected condition, found number"),
        ("match NEG(x) into @is_const(x)", "expected a tensor"),
        ("match n:NEG(x) when @n.axis == 1 into x", "unknown name `n.axis`"),
        ("match @x into x", "a pattern starts with an op"),
        ("match NEG(x) or @ABS(y) into x", "`x` is bound on only one side"),
        ("match ADD(x, @x:NEG(y)) into x", "`x` is bound already"),
        ("match NEG(x) let @x = 1 into x", "`x` is bound already"),
        ("match NEG(x) let y = @NEG(x) into y", "an op is named with `make`"),
        ("match NEG(@int8) into int8", "has a meaning already"),
        ("match CONCATENATION(x, @x...) into x", "for several in another"),
        ("match CONCATENATION(xs...) into CONCATENATION(xs@)", "expected `...`"),
        ("match @READ_VARIABLE(x) into x", "has effects"),
        ("match NEG(x @into x", "expected `,` or `)`"),
        ("match NEG(x) @=> x", "expected `when`, `let`, `make` or `into`"),
        ("match NEG(x) into x fires @z: float32[2]", "the pattern has no `z`"),
        ("match NEG(x) into x fires x: @float[2]", "unknown name `float`"),
        ("match n:NEG(x) into x fires n = @ABS", "`n` cannot be ABS"),
    ];
    for (text, message) in cases {
        let error = read(&format!("simplify exact r \"\"\n{}", text.replace('@', ""))).unwrap_err().to_string();
        let place = format!("my.rules:4:{}", text.find('@').unwrap() + 1);
        assert!(error.contains(message) && error.contains(&place), "{text}: {error}");
    }
}

#[test]
fn deep_rules_are_refused() {
    let deep = format!("{}x{}", "NEG(".repeat(2000), ")".repeat(2000));
    for text in [format!("match {deep} into x"), format!("match NEG(x) into {deep}")] {
        assert!(read(&format!("simplify exact r \"\" {text}")).unwrap_err().to_string().contains("nested more than"));
    }
}

#[test]
fn a_file_cut_off_anywhere_is_read_or_refused() {
    let text = include_str!("../../../../rules/logic.rules");
    let cuts = text.match_indices([' ', '(', ':']).step_by(11).map(|(end, _)| &text[..end]);
    let errors: Vec<_> = cuts.filter_map(|cut| RuleSet::default().add_file("cut", cut, &Tflite).err()).collect();
    assert!(!errors.is_empty() && errors.iter().all(|error| error.to_string().contains("cut:")));
}

#[test]
fn a_rule_for_another_opset_is_passed_over_up_to_the_next_of_any_role() {
    let text = "format 1 dialect onnx
        simplify exact later '' since 99 match Neg(repair) into repair
        repair exact now '' match Neg(Neg(x)) into Identity(x)";
    let mut set = RuleSet::default();
    set.add_file("a", text, inseam_onnx::Onnx::at(17)).unwrap();
    assert_eq!(Vec::from_iter(set.iter().map(|rule| (rule.name(), rule.role()))), [("now", Role::Repair)]);
}
