//! Writes `docs/ops.md` from the dialects and the built-in targets, and fails while the file says something else.

use std::collections::BTreeSet;

use inseam::{Target, TargetSummary};
use inseam_ir::{DType, Graph, Node, TensorType};
use inseam_onnx::Onnx;
use inseam_ops::{Dialect, Undefined, lower_node};
use inseam_tflite::Tflite;

const PAGE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/docs/ops.md");

const INTRODUCTION: &str = "\
# Ops

<!-- Generated: UPDATE_EXPECTED=1 cargo test -p inseam --test it op_tables -->

An op with a *meaning* can be evaluated, verified and rewritten, though perhaps not in every form or type. Any other op,
listed here or not, stays as it is.

A mark under a target says that it takes some form of the op by itself; `inseam targets show NAME` gives the limits. Ops
that a runtime only folds, absorbs or fuses have no mark, and `fit` can replace many of the rest.
";

/// An op without one is refused by its name, before anything looks at its operands.
fn has_meaning(dialect: &dyn Dialect, op: &str) -> bool {
    let Some(schema) = dialect.schema(op) else { return false };
    let mut graph = Graph::new("one op");
    let x = graph.add_input("x", TensorType::new(DType::F32, [1]));
    let operands = vec![x; *schema.operands.start()];
    let lowered = lower_node(dialect, &graph, &schema.complete(Node::new(op, operands)).unwrap());
    !matches!(lowered, Err(Undefined::Unsupported(what)) if what == format!("the op {op}"))
}

/// TAC's devices are only models of hardware.
fn targets(format: &str) -> Vec<TargetSummary> {
    let real = Target::names().filter(|name| !name.starts_with("tac-"));
    real.map(|name| Target::open(name).unwrap().summary()).filter(|target| target.format == format).collect()
}

fn row(cells: impl IntoIterator<Item = impl AsRef<str>>) -> String {
    cells.into_iter().fold("|".to_string(), |row, cell| format!("{row} {} |", cell.as_ref())) + "\n"
}

fn section(title: &str, dialect: &dyn Dialect) -> String {
    let targets = targets(dialect.name());
    let taken = targets.iter().flat_map(|target| &target.ops).map(String::as_str);
    let ops = BTreeSet::from_iter(dialect.ops().into_iter().chain(taken).filter(|op| !op.starts_with("inseam.")));
    let meaningful = BTreeSet::from_iter(ops.iter().copied().filter(|op| has_meaning(dialect, op)));
    let mut columns = vec![("Meaning", meaningful)];
    columns.extend(targets.iter().map(|target| (&*target.name, target.ops.iter().map(String::as_str).collect())));

    let mut text = format!("\n## {title}\n\n");
    text += &row(["Op"].into_iter().chain(columns.iter().map(|(heading, _)| *heading)));
    text += &row(["---"].into_iter().chain(columns.iter().map(|_| ":-:")));
    text += &row([&ops].into_iter().chain(columns.iter().map(|(_, ops)| ops)).map(|ops| format!("**{}**", ops.len())));
    for op in ops {
        let marks = columns.iter().map(|(_, ops)| if ops.contains(op) { "✓" } else { "" });
        text += &row([&*format!("`{op}`")].into_iter().chain(marks));
    }
    text
}

#[test]
fn the_tables_of_ops_are_current() {
    let newest = Onnx::of(&Default::default());
    let page = [INTRODUCTION, &section(".tflite", &Tflite), &section("ONNX", newest)].concat();
    if std::env::var_os("UPDATE_EXPECTED").is_some() {
        std::fs::write(PAGE, &page).unwrap();
    }
    let is_current = std::fs::read_to_string(PAGE).unwrap().replace('\r', "") == page;
    assert!(is_current, "docs/ops.md is stale: UPDATE_EXPECTED=1 cargo test -p inseam --test it op_tables");
}

#[test]
fn an_op_that_is_only_read_and_written_has_no_meaning() {
    assert_eq!(
        ["ADD", "WHILE", "HASHTABLE", "NO_SUCH_OP"].map(|op| has_meaning(&Tflite, op)),
        [true, true, false, false]
    );
}
