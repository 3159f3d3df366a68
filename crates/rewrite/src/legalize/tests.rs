//! What one search leaves for later ones.

use inseam_ir::{DType, Tensor};
use inseam_onnx::Onnx;
use inseam_ops::Dialect;
use inseam_rules::RuleSet;

use super::*;
use crate::Findings;

fn device(tables: &str) -> Target {
    let rates = "[{ overhead = 1, macs_per_us = 100, arithmetic_per_us = 100, bytes_per_us = 100 }]";
    let text = format!("format = 1\ndialect = 'onnx'\ncost = {{ device = {rates}, host = {rates} }}\n{tables}");
    Target::load("device", &|_| Some(text.clone())).unwrap()
}

fn one_op(op: &str, [input, output]: [&[usize]; 2], weights: Option<&Tensor>) -> Module {
    let (mut graph, ty) = (Graph::default(), |shape: &[usize]| TensorType::new(DType::F32, shape.to_vec()));
    let operands = [Some(graph.add_input("x", ty(input))), weights.map(|weights| graph.add_constant(weights))];
    let node = Node::new(op, operands.into_iter().flatten()).with_attrs(Onnx::at(18).schema(op).unwrap().attrs);
    let results = graph.add_op(node, [ty(output)]);
    graph.set_outputs(results);
    Module::new(graph)
}

#[test]
fn a_dead_end_holds_only_under_the_settings_that_made_it() {
    let (rules, findings, module) = (RuleSet::default(), Findings::default(), one_op("Cos", [&[4], &[4]], None));
    let (target, expand) = (device("[[accept]]\nops = ['Sin', 'Mul', 'Add']"), [EXPAND.into()]);
    let usual = Settings { findings: Some(&findings), ..Settings::new(Onnx::at(18), &rules) };
    let has_offer = |settings| !alternatives(&Rewriter::new(settings), &module, GraphId::MAIN, &target).is_empty();
    let all = [
        Settings { exactness: Exactness::Exact, ..usual },
        Settings { exact_only: &expand, ..usual },
        Settings { skipped: &expand, ..usual },
        usual,
    ];
    for _ in 0..2 {
        assert_eq!(all.map(has_offer), [false, false, false, true]);
    }
}

#[test]
fn the_body_of_a_rule_is_rewritten_anew_under_other_settings() {
    let (mut rules, findings, module) = (RuleSet::default(), Findings::default(), one_op("Tan", [&[4], &[4]], None));
    let text =
        "format 1\ndialect onnx\nalternative rounding quotient \"A test.\"\nmatch Tan(x) into Div(Sin(x), Cos(x))";
    rules.add_file("own.rules", text, Onnx::at(18)).unwrap();
    let (target, expand) = (device("[[accept]]\nops = ['Sin', 'Mul', 'Add', 'Div']"), [EXPAND.into()]);
    let usual = Settings { findings: Some(&findings), ..Settings::new(Onnx::at(18), &rules) };
    let has_cosine = |settings| {
        let offers = alternatives(&Rewriter::new(settings), &module, GraphId::MAIN, &target);
        let quotient = offers.iter().find(|patch| &*patch.name == "quotient").unwrap();
        quotient.body.nodes().any(|(_, node)| &*node.op == "Cos")
    };
    let all = [usual, Settings { skipped: &expand, ..usual }, Settings { keep: &|node| &*node.op == "Cos", ..usual }];
    for _ in 0..2 {
        assert_eq!(all.map(has_cosine), [false, true, true]);
    }
}

#[test]
fn weights_that_come_back_as_they_were_are_not_copied() {
    let (rules, target) = (
        RuleSet::default(),
        device("[[accept]]\nops = ['Reshape', 'Transpose']\n[[accept]]\nops = ['Conv']\noperand_ranks = { 0 = [4] }"),
    );
    let numbers = Vec::from_iter((0..32 * 16 * 3).map(f64::from));
    let weights = Tensor::from_floats(DType::F32, vec![32, 16, 3], &numbers);
    let module = one_op("Conv", [&[1, 16, 8], &[1, 32, 6]], Some(&weights));
    let offers = alternatives(&Rewriter::new(Settings::new(Onnx::at(18), &rules)), &module, GraphId::MAIN, &target);
    let mut constants = offers[0].body.values().filter_map(|(_, value)| value.tensor());
    let filter = constants.find(|constant| constant.element_count() == numbers.len()).unwrap();
    assert_eq!((filter.shape().len(), filter.bytes().as_ptr()), (4, weights.bytes().as_ptr()));
}
