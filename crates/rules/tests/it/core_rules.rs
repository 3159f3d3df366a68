//! Rules on core ops, on the native ops of both formats.

use inseam_ir::{Attrs, DType, Graph, Node, Tensor, TensorType, ValueId};
use inseam_onnx::Onnx;
use inseam_ops::{Dialect, Op, Program, Unary, add_inferred};
use inseam_rules::{Anchor, NoMatch, Role, RuleSet, check};
use inseam_tflite::Tflite;

const ACTIVATION: &str = "fused_activation_function";

const ABS_OF_NEGATION: &str = r#"simplify exact r "|-x| is |x|."
  match Abs(negated:Neg(x)) into Abs(x) fires x: float32[n, c] declines negated is output"#;
const MERGED_FACTORS: &str = r#"simplify rounding r "" match Mul(Mul(x, const a), const b) into Mul(x, Mul(a, b))"#;

fn read(rules: &str, dialect: &dyn Dialect) -> Result<RuleSet, String> {
    let mut set = RuleSet::default();
    let added = set.add_file("core.rules", &format!("format 1\ndialect core\n{rules}"), dialect);
    added.map(|()| set).map_err(|error| error.to_string())
}

/// A graph with one input, under construction.
struct Model {
    dialect: &'static dyn Dialect,
    graph: Graph,
    x: ValueId,
}

impl Model {
    fn new(dialect: &'static dyn Dialect, dtype: DType) -> Model {
        let mut graph = Graph::default();
        Model { x: graph.add_input("x", TensorType::new(dtype, [2, 3])), dialect, graph }
    }

    fn number(&mut self, value: f64) -> ValueId {
        self.graph.add_constant(&Tensor::filled(DType::F32, vec![], value))
    }

    fn op(&mut self, op: &str, operands: &[ValueId], attrs: Attrs) -> ValueId {
        let node = Node::new(op, operands.to_vec()).with_attrs(attrs);
        add_inferred(self.dialect, &mut self.graph, node, &[]).unwrap()[0]
    }

    fn chain(&mut self, ops: &[&str]) -> ValueId {
        ops.iter().fold(self.x, |x, op| self.op(op, &[x], Attrs::new()))
    }

    fn scaled(&mut self, x: ValueId, factor: f64, activation: &str) -> ValueId {
        let factor = self.number(factor);
        self.op("MUL", &[x, factor], Attrs::new().with(ACTIVATION, activation))
    }

    /// The ops that the one rule in the text puts in place of `result`.
    fn rewrite(&self, rule: &str, result: ValueId) -> Result<Vec<Node>, NoMatch> {
        let (rules, root) = (read(rule, self.dialect).unwrap(), self.graph.producer(result).unwrap());
        let patch = rules.get("r").unwrap().patch_at(self.dialect, &self.graph, root)?;
        let anchor = Anchor::new(self.dialect, &self.graph, root);
        assert_eq!(rules.candidates(&anchor, &[Role::Simplify, Role::Alternative]).len(), 1);
        Ok(patch.body.nodes().map(|(_, node)| node.clone()).collect())
    }
}

fn ops(nodes: Result<Vec<Node>, NoMatch>) -> Vec<String> {
    nodes.unwrap().iter().map(|node| node.op.to_string()).collect()
}

#[test]
fn one_rule_fires_on_both_formats() {
    for (dialect, chain) in [(&Tflite as &dyn Dialect, ["NEG", "ABS"]), (Onnx::at(17), ["Neg", "Abs"])] {
        let mut model = Model::new(dialect, DType::F32);
        let result = model.chain(&chain);
        assert_eq!(ops(model.rewrite(ABS_OF_NEGATION, result)), [chain[1]]);

        let rules = read(ABS_OF_NEGATION, dialect).unwrap();
        let report = check(rules.get("r").unwrap(), &rules, dialect);
        assert!(report.problems.is_empty() && report.compared_in_format > 0, "{report:?}");
    }
}

#[test]
fn an_inner_op_with_a_reader_outside_the_match_is_kept() {
    let mut model = Model::new(&Tflite, DType::F32);
    let negated = model.chain(&["NEG"]);
    let [result, _] = ["ABS", "EXP"].map(|op| model.op(op, &[negated], Attrs::new()));
    assert_eq!(model.rewrite(ABS_OF_NEGATION, result).unwrap_err(), NoMatch::Shared("NEG".into()));
    assert_eq!(ops(model.rewrite(&ABS_OF_NEGATION.replace("negated:", "shared negated:"), result)), ["ABS"]);
}

#[test]
fn the_fused_activation_of_the_root_is_fused_again() {
    let mut model = Model::new(&Tflite, DType::F32);
    let inner = model.scaled(model.x, 2.0, "NONE");
    let result = model.scaled(inner, 3.0, "RELU6");
    let [only] = &model.rewrite(MERGED_FACTORS, result).unwrap()[..] else { panic!("one op is left") };
    assert_eq!((&*only.op, only.attrs.get(ACTIVATION)), ("MUL", Some(&"RELU6".into())));
}

#[test]
fn the_fused_activation_of_an_inner_op_is_never_overlooked() {
    let mut model = Model::new(&Tflite, DType::F32);
    let inner = model.scaled(model.x, 2.0, "RELU");
    let result = model.scaled(inner, -3.0, "NONE");
    assert!(matches!(model.rewrite(MERGED_FACTORS, result), Err(NoMatch::Pattern(_))));

    let on_the_clamp = r#"simplify exact r "" match Mul(Clamp(x){low = 0}, k) into Mul(x, k)"#;
    assert_eq!(model.rewrite(on_the_clamp, result).unwrap_err(), NoMatch::Partial("MUL".into()));
}

#[test]
fn a_composite_op_is_matched_whole_and_not_taken_apart() {
    let mut model = Model::new(Onnx::at(17), DType::F32);
    let (one, gate) = (model.number(1.0), Attrs::new().with("alpha", 0.25));
    let shifted = model.op("Add", &[model.x, one], Attrs::new());
    let result = model.op("HardSigmoid", &[shifted], gate);
    let rule = r#"rounding r "" match Add(Mul(Add(x, a), b), c) into Add(Mul(x, b), Add(Mul(a, b), c))"#;
    assert_eq!(model.rewrite(&format!("simplify {rule}"), result).unwrap_err(), NoMatch::MoreOps);
    assert_eq!(ops(model.rewrite(&format!("alternative {rule}"), result)), ["Mul", "Add", "Clip"]);
}

#[test]
fn a_rule_declines_where_the_format_lacks_an_op() {
    let rule = r#"simplify approximate r "" match Mul(x, Logistic(x)) into Gelu(x)"#;
    let [old, new] = [17, 20].map(|opset| {
        let mut model = Model::new(Onnx::at(opset), DType::F32);
        let gate = model.chain(&["Sigmoid"]);
        let result = model.op("Mul", &[gate, model.x], Attrs::new());
        model.rewrite(rule, result)
    });
    assert_eq!(old.unwrap_err(), NoMatch::NoNativeOp { dialect: "onnx", op: "Gelu".into() });
    assert_eq!(ops(new), ["Gelu"]);
}

#[test]
fn a_matched_op_serves_for_a_type_that_the_format_does_not_select() {
    let mut model = Model::new(Onnx::at(17), DType::I16);
    let result = model.chain(&["Neg", "Abs"]);
    assert_eq!(ops(model.rewrite(ABS_OF_NEGATION, result)), ["Abs"]);
}

#[test]
fn conditions_see_the_readers_in_the_model_as_core_ops() {
    let rule = r#"simplify exact r "" match y:Abs(Neg(x)) when uses(x) == 2 and consumers(y) == ["Floor"] into Abs(x)"#;
    for (reader, fires) in [("FLOOR", true), ("EXP", false)] {
        let mut model = Model::new(&Tflite, DType::F32);
        let (result, _) = (model.chain(&["NEG", "ABS"]), model.chain(&["SIN"]));
        model.op(reader, &[result], Attrs::new());
        assert_eq!(model.rewrite(rule, result).is_ok(), fires);
    }
}

#[test]
fn patterns_reach_beyond_elementwise_ops() {
    let rule = r#"simplify rounding r "" match total:ReduceSum(Neg(x)){...} into Neg(total(x))"#;
    let mut model = Model::new(&Tflite, DType::F32);
    let (negated, axes) = (model.chain(&["NEG"]), model.graph.add_constant(&Tensor::int32s(&[-1])));
    let result = model.op("SUM", &[negated, axes], Attrs::new());
    assert_eq!(ops(model.rewrite(rule, result)), ["SUM", "NEG"]);
}

#[test]
fn the_check_finds_a_wrong_rule() {
    let rules = read(r#"simplify exact r "" match Abs(Neg(x)) into Neg(x)"#, &Tflite).unwrap();
    let problems = check(rules.get("r").unwrap(), &rules, &Tflite).problems;
    assert!(problems[0].to_string().contains("the results differ"), "{problems:?}");
}

#[test]
fn a_role_may_depend_on_the_format_and_a_rule_may_have_several_names() {
    let rule = r#"simplify exact r "" also old-name alternative in tflite match Abs(Neg(x)) into Abs(x)"#;
    for (dialect, role) in [(&Tflite as &dyn Dialect, Role::Alternative), (Onnx::at(17), Role::Simplify)] {
        let rules = read(rule, dialect).unwrap();
        let rule = rules.get("r").unwrap();
        assert_eq!((rule.role(), Vec::from_iter(rule.names())), (role, vec!["r", "old-name"]));
    }
}

#[test]
fn a_native_rule_takes_the_place_of_a_core_rule_of_its_name() {
    let native = "format 1 dialect tflite simplify exact r '' match ABS(NEG(x)) into ABS(x)";
    let mut rules = read(ABS_OF_NEGATION, &Tflite).unwrap();
    rules.add_file("native.rules", native, &Tflite).unwrap();
    assert_eq!(Vec::from_iter(rules.iter().map(|rule| rule.is_core())), [false]);
    assert!(rules.add_file("again.rules", native, &Tflite).unwrap_err().to_string().contains("has this name already"));
}

#[test]
fn an_expansion_is_appended_to_a_program() {
    let rules = read(r#"expand exact r "" match Neg(x) when is_float(x) into Mul(x, -1)"#, &Tflite).unwrap();
    let expand = |dtype: DType, op: Unary| {
        let (mut program, ty) = (Program::new(), TensorType::new(dtype, [3]));
        let x = program.input(ty.clone());
        program.outputs = vec![rules.get("r").unwrap().expand(&mut program, &Op::Unary(op), &[x], &ty)?];
        let input = Tensor::from_floats(dtype, vec![3], &[1.0, -2.0, 0.5]);
        Ok(inseam_eval::evaluate(&program, &[input]).unwrap()[0].to_floats().unwrap())
    };
    assert_eq!(expand(DType::F32, Unary::Neg), Ok(vec![-1.0, 2.0, -0.5]));
    assert_eq!(expand(DType::I32, Unary::Neg), Err(NoMatch::Guard("is_float(x)".into())));
    assert!(matches!(expand(DType::F32, Unary::Abs), Err(NoMatch::Pattern(_))));
}

#[test]
fn faults_in_core_rules_are_named() {
    let cases = [
        (r#"simplify exact r "" match RELU(x) into x"#, "unknown op `RELU`"),
        (r#"simplify exact r "" since 11 match Neg(x) into x"#, "core ops have no opsets"),
        (r#"expand exact r "" match Neg(Neg(x)) into x"#, "matches a single op"),
        (r#"simplify exact r "" match Concat(const xs...) into xs..."#, "`const` marks a single operand"),
    ];
    for (rule, message) in cases {
        let error = read(rule, &Tflite).unwrap_err();
        assert!(error.contains(message), "{error}");
    }
    let error = super::read(r#"expand exact r "" match NEG(x) into x"#).unwrap_err().to_string();
    assert!(error.contains("needs `dialect core`"), "{error}");
}
