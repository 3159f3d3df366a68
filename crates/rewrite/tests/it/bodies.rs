//! What is kept from one body of control flow to the next still holds when a graph changes.

use inseam_ir::DType::{Bool, F32};
use inseam_ir::{GraphId, Module, Node, TensorType};
use inseam_rewrite::{Findings, Rewriter, Settings, alternatives, simplify};

use crate::net::{Net, device, ops};

/// Branches in a row, whose sides are one op each. They capture their operand `more` times again, and never read that.
fn branches(sides: &[[&str; 2]], more: usize) -> Module {
    let mut net = Net::onnx();
    let (flag, mut x) = (net.input(Bool, &[]), net.input(F32, &[4]));
    let mut module = Module::new(net.graph.clone());
    for ops in sides {
        let side = |op: &&str| {
            let mut side = Net::unary(op, &[4]);
            (0..more).for_each(|_| _ = side.input(F32, &[4]));
            module.add_graph(side.graph)
        };
        let inputs = [flag].into_iter().chain(vec![x; 1 + more]);
        let node =
            Node { implicit_inputs: 1 + more, regions: ops.iter().map(side).collect(), ..Node::new("If", inputs) };
        x = net.graph.add_op(node, [TensorType::new(F32, [4])])[0];
    }
    net.graph.set_outputs(vec![x]);
    module[GraphId::MAIN] = net.graph;
    module
}

fn append(module: &mut Module, id: GraphId, op: &str) {
    let mut net = Net { graph: module[id].clone(), ..Net::onnx() };
    net.op(op, &[net.graph.outputs()[0]], F32, &[4]);
    module[id] = net.graph;
}

#[test]
fn a_body_loses_its_inexact_offers_once_another_graph_rounds_its_result() {
    let basics = ["Abs", "Add", "Div", "Exp", "Log", "Max", "Min", "Mul", "Neg", "Relu", "Sub", "Tanh"];
    let (target, findings) = (device(&basics, ""), Findings::default());
    let start = branches(&[["Softplus", "Neg"], ["Neg", "Abs"]], 0);
    let [main, softplus, _, _, later] = Vec::from_iter(start.graph_ids())[..] else { panic!() };
    let has_offers = |module: &Module| {
        Net::onnx().with_rewriter(&target, |rewriter| {
            let rewriter = Rewriter::new(Settings { findings: Some(&findings), ..rewriter.settings });
            !alternatives(&rewriter, module, softplus, &target).is_empty()
        })
    };
    for (id, op, stays) in [(main, "Floor", false), (later, "Floor", false), (later, "Exp", true)] {
        let mut module = start.clone();
        assert!(has_offers(&module));
        append(&mut module, id, op);
        assert_eq!(has_offers(&module), stays, "{op} in {id:?}");
    }
}

#[test]
fn the_journal_replays_rewrites_that_bring_new_bodies() {
    let mut module = branches(&[["Exp", "Neg"], ["Abs", "Tanh"], ["Sin", "Cos"]], 1);
    let journal = Net::onnx().with_rewriter(&device(&["Neg"], ""), |rewriter| {
        rewriter.settings.records_edits = true;
        simplify(rewriter, &mut module);
        rewriter.journal.clone()
    });
    assert_eq!(journal.applied.len(), 3);
    for count in 1..=3 {
        let replayed = journal.replay(count).unwrap();
        replayed.validate().unwrap();
        let main = replayed.main();
        let sides = Vec::from_iter(main.order().into_iter().flat_map(|id| &main[id].regions).map(|&id| &replayed[id]));
        assert_eq!(Vec::from_iter(sides.iter().map(|side| ops(side))).join(" "), "Exp Neg Abs Tanh Sin Cos");
        assert_eq!(sides.iter().filter(|side| side.inputs().len() == 1).count(), 2 * count);
    }
}
