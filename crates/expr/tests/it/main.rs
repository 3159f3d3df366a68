use inseam_expr::{Error, Expr, FUNCTIONS, Scope, Type, Value};
use inseam_ir::{Attrs, DType, Dim, Element, Graph, Node, NodeId, Tensor, TensorType};

/// `MIX(image, weights, dynamic, none, halves)`, whose result is an output and is read by a `SUM`.
fn fixture() -> (Graph, NodeId, Scope) {
    let mut graph = Graph::default();
    let image = graph.add_input("image", TensorType::new(Element::quantized(DType::I8, 0.5, -3), [1, 8, 6, 4]));
    let weights = graph.add_constant(&Tensor::int32s(&[3, -7, 2]));
    let dynamic = graph.add_input("dynamic", TensorType::new(DType::F32, [Dim::symbol("n"), Dim::Unknown, 4.into()]));
    let halves = graph.add_constant(&Tensor::filled(DType::F32, vec![2, 2], 0.5));
    let attrs = Attrs::new().with("padding", "SAME").with("stride", 2).with("axes", vec![1_i64, -1]);
    let node = Node::new("MIX", [Some(image), Some(weights), Some(dynamic), None, Some(halves)]);
    let results = graph.add_op(node.with_attrs(attrs.clone()), [TensorType::unranked(DType::F32)]);
    graph.add_op(Node::new("SUM", results.clone()), [TensorType::scalar(DType::F32)]);
    graph.set_outputs(results.clone());

    let mut scope = Scope::for_node(&attrs);
    scope.set_ops(["MIX", "SUM"]);
    OPERANDS.iter().for_each(|&name| scope.declare(name, Type::Tensor));
    scope.define("limit = 4").unwrap();
    scope.define("within(t, n: number) = all(d <= n for d in shape(t))").unwrap();
    let node = graph.producer(results[0]).unwrap();
    (graph, node, scope)
}

const OPERANDS: [&str; 5] = ["image", "weights", "dynamic", "missing", "halves"];

fn evaluate_in(graph: &Graph, node: NodeId, scope: &Scope, text: &str) -> Result<Value, Error> {
    let variables = |name: &str| match OPERANDS.iter().position(|operand| *operand == name) {
        Some(position) => graph[node].input(position).into(),
        None => Value::of_node(graph, node, name),
    };
    Ok(Expr::parse(text, scope, &Type::Any)?.evaluate(graph, &variables))
}

fn evaluate(text: &str) -> Result<Value, Error> {
    let (graph, node, scope) = fixture();
    evaluate_in(&graph, node, &scope, text)
}

fn assert_values(cases: &[(&str, &str)]) {
    for (text, expected) in cases {
        assert_eq!(evaluate(text).unwrap_or_else(|error| panic!("{text}: {error}")).to_string(), *expected, "{text}");
    }
}

#[test]
fn operators_bind_as_in_python() {
    assert_values(&[
        ("[1 + 2 * 3, 10 - 3 - 2, 7 // 2, -7 // 2, -7 % 4, 7 / 2]", "[7, 5, 3, -4, 1, 3.5]"),
        ("[2 ** 3 ** 2, -2 ** 2, 2 ** -1, -0.0]", "[512.0, -4.0, 0.5, -0.0]"),
        ("[1 < 2 <= 2, 1 < 3 < 2, not 1 == 2, true or true and false, 1 == 1.0]", "[true, false, true, true, true]"),
        ("[2 in [1, 2], 2 not in [1, 2], [1] + [2] == [1, 2], [1] == [1, 1]]", "[true, false, true, false]"),
        ("if padding == 'SAME' then stride else 0 # a comment", "2"),
        ("9007199254740993 == 9007199254740992", "false"),
    ]);
}

#[test]
fn lists_are_indexed_sliced_and_generated() {
    assert_values(&[
        ("[shape(image)[0], shape(image)[-1], axes[1]]", "[1, 4, -1]"),
        ("[shape(image)[1:3], shape(image)[:-3], shape(image)[2:99], shape(image)[3:1]]", "[[8, 6], [1], [6, 4], []]"),
        ("[d * 2 for d in shape(image) if d != 1]", "[16, 12, 8]"),
        ("[[i + j for j in range(i)] for i in range(3)]", "[[], [1], [2, 3]]"),
        ("[within(image, 8), within(image, limit)]", "[true, false]"),
    ]);
}

const FUNCTION_CASES: &[(&str, &str)] = &[
    ("[rank(image), count(image), bytes(halves), bits(image)]", "[4, 192, 16, 8]"),
    ("[shape(dynamic), bounds(image), values(weights)]", "[[n, ?, 4], [-128, 127], [3, -7, 2]]"),
    ("[dtype(image), element(image), quantized(int8, 0.25, 1)]", "[int8, int8(5e-1, -3), int8(2.5e-1, 1)]"),
    ("quantized_along(int8, 3, [1, 2])", "int8(scales on axis 3)"),
    ("[is_static(dynamic), is_float(dynamic), is_integer(image), is_quantized(weights)]", "[false, true, true, false]"),
    ("[same_element(halves, dynamic), same_element(image, weights), per_axis(image)]", "[true, false, false]"),
    (
        "[scale(image), zero_point(image), quantized_axis(image)] + scales(image) + zero_points(image)",
        "[0.5, -3, ?, 0.5, -3]",
    ),
    ("[is_const(image), is_const(weights), is_finite(halves), is_state(image)]", "[false, true, true, false]"),
    ("[uniform(halves), uniform(weights), peak(weights)]", "[0.5, ?, 7.0]"),
    ("encoding(weights)", "dense"),
    ("open_shape(dynamic)", "[-1, -1, 4]"),
    ("[single(0.5) == 0.5, single(0.1) == 0.1, single(16777217) == 16777216]", "[true, false, true]"),
    ("[present(image), present(missing), present(inputs[9]), absent(missing)]", "[true, false, false, true]"),
    ("[is_input(image), is_output(image), is_output(outputs[0]), uses(outputs[0]) == 2]", "[true, false, true, true]"),
    ("[producer(outputs[0]), producer(image), op] + consumers(outputs[0])", "[MIX, , MIX, SUM]"),
    ("[len(producer_inputs(outputs[0])), len(producer_inputs(image))]", "[5, 0]"),
    ("[producer_outputs(outputs[0]) == outputs, len(producer_outputs(image)) == 0]", "[true, true]"),
    ("[producer_position(outputs[0]), producer_position(image)]", "[0, -1]"),
    ("[producer(u) for u in [outputs[0]] through false]", "[MIX]"),
    ("[u == image for u in [outputs[0], image] through true if is_input(u)][:2]", "[true, false]"),
    ("[u for u in [outputs[0]] through values(u)[0] > 0]", "?"),
    ("[producer_attr(outputs[0], 'padding'), producer_attr(image, 'padding')]", "[SAME, ]"),
    ("[all([]), any([]), all([true, false]), any([true, false])]", "[true, false, false, true]"),
    (
        "[sum(axes), product(2, 3), min(3, 1.5), max(shape(image))] + sorted(axes) + range(2)",
        "[0, 6, 1.5, 8, -1, 1, 0, 1]",
    ),
    ("[abs(-2), floor(-1.5), ceil(1.5), sqrt(9), log2(8), axis(-1, 4), axis(4, 4)]", "[2.0, -2, 2, 3.0, 3.0, 3, ?]"),
    ("[has_minus_sign(-0.0), has_minus_sign(0.0), bit(5, 2), bit(5, 1)]", "[true, false, true, false]"),
    ("[near(1, 1.0000001), near(1, 1.0001), near(0, 1e-30), near(inf, 1)]", "[true, false, false, false]"),
    ("[fill(float32, [2], 1.5), tensor(int32, [2], axes)]", "[float32[2] [1.5, 1.5], int32[2] [1.0, -1.0]]"),
    ("[stored(element(image), [], [1]), stored(element(image), [], [200])]", "[int8(5e-1, -3)[] [1.0], ?]"),
    (
        "[fill(element(image), [], 1), fill(element(image), [], 0.3), fill(int8, [], 200)]",
        "[int8(5e-1, -3)[] [-1.0], ?, ?]",
    ),
];

#[test]
fn every_function_computes_what_it_says() {
    assert_values(FUNCTION_CASES);
    for name in FUNCTIONS.iter().map(|function| function.name) {
        assert!(FUNCTION_CASES.iter().any(|(text, _)| text.contains(&format!("{name}("))), "`{name}` has no case");
    }
}

#[test]
fn what_is_not_known_is_neither_true_nor_false() {
    let unknown = [
        "shape(dynamic)[0] == 1",
        "shape(dynamic)[0] > 1",
        "shape(dynamic)[1] == shape(dynamic)[1]",
        "shape(dynamic) == shape(dynamic)",
        "shape(dynamic)[0] % 2 == 0",
        "1 in shape(dynamic)",
        "count(dynamic) < 100",
        "len([d for d in shape(dynamic) if d != 1]) == 1",
        "max(shape(dynamic)) == 4",
        "within(dynamic, 4)",
        "rank(outputs[0]) == 0",
        "rank(missing) == 0",
        "shape(image)[4] == 1",
        "values(image) == []",
        "1 / 0 > 0",
        "sqrt(-1) == 0",
        "9223372036854775807 + 1 < 0",
        "if shape(dynamic)[1] == 1 then true else true",
    ];
    for text in unknown {
        assert_values(&[(text, "?"), (&format!("not ({text})"), "?")]);
    }
}

#[test]
fn what_holds_for_every_length_is_known() {
    assert_values(&[
        ("shape(dynamic)[0] * 2 == shape(dynamic)[0] + shape(dynamic)[0]", "true"),
        ("shape(dynamic)[0] + 1 > shape(dynamic)[0]", "true"),
        ("shape(dynamic)[0] * 4 % 2 == 0", "true"),
        ("shape(dynamic)[1] == 1 or 4 in shape(dynamic)", "true"),
        ("shape(dynamic)[1] == 1 and false", "false"),
        ("within(dynamic, 3)", "false"),
        ("shape(dynamic) == [1, 1, 5]", "false"),
    ]);
}

#[test]
fn faults_are_found_on_reading_and_point_at_their_place() {
    let cases = [
        ("rnak(image)", "rnak", "unknown function `rnak`; did you mean `rank`?"),
        ("paddin == 'SAME'", "paddin", "unknown name `paddin`; did you mean `padding`?"),
        ("dtype(image) == flaot32", "flaot32", "did you mean `float32`?"),
        ("dtype(image) in ['int8']", "['int8']", "without quotes"),
        ("'SUMM' in consumers(image)", "'SUMM'", "unknown op `SUMM`"),
        ("op in ['MIX', 'MAX']", "'MAX'", "unknown op `MAX`"),
        ("rank(image) and true", "rank(image)", "expected condition, found number"),
        ("shape(image) < 4", "shape(image)", "expected number, found [number]"),
        ("[1, 'a']", "'a'", "expected number, found string"),
        ("stride[0]", "stride", "expected [anything], found number"),
        ("within(image)", "within(image)", "`within` takes (tensor, number), but is given 1"),
        ("[d for d in axes] + [d]", "d", "unknown name `d`"),
        ("stride = 2", "=", "expected an operator or the end"),
        ("(1 +", "", "expected a value, found the end"),
        ("1 ≤ 2", "≤", "unexpected character"),
    ];
    for (text, place, message) in cases {
        let error = evaluate(text).unwrap_err();
        assert!(error.message.contains(message), "{text}: {error}");
        assert_eq!(&text[error.span], place, "{text}");
    }
}

#[test]
fn an_error_renders_within_the_file_that_holds_the_expression() {
    let file = "name = 'é'\nwhen = \"rank(imag) == 4\"\n";
    let error = evaluate("rank(imag) == 4").unwrap_err().shifted(file.find("rank").unwrap());
    let rendered = error.render("npu.toml", file);
    assert!(rendered.starts_with("unknown name `imag`"), "{rendered}");
    assert!(rendered.contains("npu.toml:2:14") && rendered.contains("when = \"rank(imag) == 4\""), "{rendered}");
    assert!(Error::new(9..999, "past the end").render("npu.toml", file).contains("npu.toml:1"));
}

#[test]
fn nesting_is_bounded() {
    for (before, after) in [("(", ")"), ("[", "]"), ("-", ""), ("not ", ""), ("", " + 1"), ("2 ** ", ""), ("", "[0]")] {
        let text = format!("{}1{}", before.repeat(5000), after.repeat(5000));
        assert!(evaluate(&text).unwrap_err().message.contains("nested more than"), "{before}1{after}");
    }
    let mut scope = Scope::default();
    scope.define("f0 = 1").unwrap();
    assert!((1..100).try_for_each(|i| scope.define(&format!("f{i} = f{} + 1", i - 1))).is_err());
}

#[test]
fn work_is_bounded() {
    assert_values(&[
        ("len(range(1e12))", "?"),
        ("fill(float32, [1e6, 1e6], 0)", "?"),
        ("sum([len(range(60000)) for i in range(60000)])", "?"),
    ]);
    let (graph, node, mut scope) = fixture();
    scope.define("twice(l: [number]) = l + l").unwrap();
    let text = format!("len({}[1]{})", "twice(".repeat(40), ")".repeat(40));
    assert_eq!(evaluate_in(&graph, node, &scope, &text), Ok(Value::Unknown));
}
