use inseam_ir::DType::{F16, F32, I8, I32};
use inseam_ir::{Attrs, Def, Dim, Element, Graph, Node, Tensor, TensorType};
use inseam_targets::{RefusalKind, Target, Verdict};

use crate::toy::{Given, Toy, add_op, constant, extension, input, load, one_op, op, target};

fn check(target: &Target, node: Node, operands: &[Given]) -> Verdict {
    let (graph, node) = one_op(node, operands, None);
    target.check(&Toy, &graph, node)
}

#[track_caller]
fn assert_refused(verdict: Verdict, kind: RefusalKind, message: &str) {
    let Verdict::Refused(refusal) = verdict else { panic!("{verdict:?}") };
    assert_eq!(refusal.kind, kind);
    assert!(refusal.message.contains(message), "{refusal}");
}

#[test]
fn each_limit_takes_what_is_within_it_and_names_what_is_not() {
    use RefusalKind::*;
    let (x, c) = (|shape: &[usize]| input(F32, shape), || constant(F32, &[]));
    let quantized = input(Element::quantized(I8, 0.5, 0), &[2]);
    for (limit, within, beyond, kind, message) in [
        ("types = ['qint8']", [quantized, c()], [input(I8, &[2]), c()], Type, "0 is int8; the device takes qint8"),
        ("result_types = ['float32']", [x(&[]), c()], [input(I32, &[]), c()], Type, "the result is int32"),
        ("constant_types = ['int8']", [x(&[]), x(&[])], [x(&[]), c()], Type, "operand 1 is float32"),
        ("operand_types = { 1 = ['int32'] }", [x(&[]), input(I32, &[])], [x(&[]), c()], Type, "operand 1 is float32"),
        ("operand_ranks = { 1 = [0, 2] }", [x(&[1]), c()], [x(&[1]), x(&[1])], Rank, "rank 1; the device takes 0 or 2"),
        ("max_rank = 1", [x(&[2]), c()], [x(&[2]), constant(F32, &[1, 2])], Rank, "operand 1 has rank 2"),
        ("min_rank = 1", [x(&[2]), c()], [x(&[]), c()], Rank, "rank 0; the device takes at least 1"),
        ("min_dim = 1", [x(&[1]), c()], [x(&[0]), c()], Shape, "lengths of at least 1"),
        ("max_dim = 8", [x(&[8, 8]), c()], [x(&[9]), c()], Shape, "lengths of at most 8"),
        ("max_elements = 8", [x(&[2, 4]), c()], [x(&[3, 3]), c()], Shape, "at most 8 elements"),
        ("constant = [1]", [x(&[]), c()], [x(&[]), x(&[])], NotConstant, "operand 1 is not constant"),
        ("variable = [0]", [x(&[]), c()], [c(), x(&[])], Other, "operand 0 is constant"),
        ("all_constant = false", [c(), x(&[])], [c(), c()], Other, "all operands are constant"),
    ] {
        let target = target(&format!("[[accept]]\nops = ['ADD']\n{limit}"));
        assert_eq!(check(&target, op("ADD"), &within), Verdict::Accepted, "{limit}");
        assert_refused(check(&target, op("ADD"), &beyond), kind, message);
    }
}

#[test]
fn ops_attributes_and_versions_are_checked() {
    let target = target("[[accept]]\nops = ['POOL']\nmax_version = 2\nattrs = { padding = ['SAME'], gain = [1, 0.1] }");
    let check = |node| check(&target, node, &[input(F32, &[2])]);
    assert_eq!(check(op("POOL")), Verdict::Accepted);
    assert_eq!(check(op("POOL").with_attrs(Attrs::new().with("gain", 0.1_f32))), Verdict::Accepted);
    assert_eq!(check(Node { version: Some(2), ..op("POOL") }), Verdict::Accepted);
    assert_refused(check(op("SUM")), RefusalKind::Op, "does not have this op");
    assert_refused(check(Node { version: Some(3), ..op("POOL") }), RefusalKind::Version, "version 3");
    let valid = op("POOL").with_attrs(Attrs::new().with("padding", "VALID"));
    assert_refused(check(valid), RefusalKind::Attribute, "padding is \"VALID\"; the device takes \"SAME\"");
}

#[test]
fn state_is_refused_where_the_device_keeps_none() {
    let (mut graph, node) = one_op(op("SUM"), &[input(F32, &[2])], None);
    graph.value_mut(graph.inputs()[0]).def = Def::State;
    assert_eq!(target("[[accept]]\nops = ['SUM']").check(&Toy, &graph, node), Verdict::Accepted);
    let verdict = target("[[accept]]\nops = ['SUM']\nstate = false").check(&Toy, &graph, node);
    assert_refused(verdict, RefusalKind::Other, "operand 0 is state");
}

#[test]
fn later_tables_and_files_override_key_by_key() {
    let parent = extension(
        "[op_sets]\nsums = ['ADD', 'SUM']\n[all_ops]\nmax_rank = 1\n[[accept]]\nops = ['sums']\ntypes = ['float32']
         [[refuse]]\nname = 'never'\nreason = 'no'",
    );
    let child = "format = 1\nextends = 'parent'\nwithout = ['never']\n[[accept]]\nops = ['SUM']\nmax_rank = 2";
    let child = load(&[("child", child), ("parent", &parent)]).unwrap();
    assert_eq!(check(&child, op("SUM"), &[input(F32, &[2, 2])]), Verdict::Accepted);
    assert_refused(check(&child, op("SUM"), &[input(I32, &[2, 2])]), RefusalKind::Type, "int32");
    assert_refused(check(&child, op("ADD"), &[input(F32, &[2, 2])]), RefusalKind::Rank, "rank 2");
}

#[test]
fn the_gravest_form_gives_the_verdict_and_warnings_give_none() {
    let target = target(
        "define = ['limit = 1']\n[[accept]]\nops = ['POOL']
         [[warn]]\nreason = 'odd'
         [[miscomputed]]\nwhen = 'stride > limit'\nreason = 'stride {stride} on {shape(x)}!'
         [[fatal]]\nwhen = 'stride > 2'\nreason = 'crash'
         [[refuse]]\nunless = 'stride <= 3'\nkind = 'attribute'\nreason = 'far'
         [[unloadable]]\nwhen = 'stride > 4'\nreason = 'gone'",
    );
    let pool =
        |stride: i64| check(&target, op("POOL").with_attrs(Attrs::new().with("stride", stride)), &[input(F32, &[6])]);
    assert_eq!(pool(1), Verdict::Accepted);
    assert!(matches!(pool(2), Verdict::Miscomputed(refusal) if refusal.message == "stride 2 on [6]!"));
    assert!(matches!(pool(3), Verdict::Fatal(refusal) if refusal.message == "crash"));
    assert_refused(pool(4), RefusalKind::Attribute, "far");
    assert!(matches!(pool(5), Verdict::Fatal(refusal) if refusal.message == "gone"));
    let (graph, node) = one_op(op("POOL"), &[input(F32, &[6])], None);
    assert_eq!(target.warnings(&Toy, &graph, node)[0].message, "odd");
}

#[test]
fn an_unknown_length_breaks_a_requirement_but_proves_no_fault() {
    let operands = [Given::Input(TensorType::new(F32, [Dim::Unknown]))];
    let with = |form: &str| target(&format!("[[accept]]\nops = ['SUM']\n[[refuse]]\nreason = 'long'\n{form}"));
    assert_eq!(check(&with("when = 'count(x) > 8'"), op("SUM"), &operands), Verdict::Accepted);
    assert_refused(check(&with("unless = 'count(x) <= 8'"), op("SUM"), &operands), RefusalKind::Other, "long");
}

#[test]
fn a_static_target_judges_dynamic_tensors_at_their_stored_shape_and_among_their_neighbours() {
    let target = target(
        "static_shapes = true\n[[accept]]\nops = ['ADD']
         [[miscomputed]]\nreason = '{shape(x)} {producer(x)} {is_input(y)} {is_output(out)} {consumers(out)}'",
    );
    let (mut graph, dynamic) = (Graph::default(), TensorType::new(F32, [Dim::Unknown]));
    let given = graph.add_input("", dynamic.clone());
    let (_, pooled) = add_op(&mut graph, "POOL", &[given], dynamic.clone());
    let (add, added) = add_op(&mut graph, "ADD", &[pooled, given], dynamic.clone());
    let (_, summed) = add_op(&mut graph, "SUM", &[added], dynamic);
    graph.set_outputs(vec![added, summed]);
    assert_refused(target.check(&Toy, &graph, add), RefusalKind::Shape, "the device takes static shapes");
    [given, pooled, added].into_iter().for_each(|value| graph.value_mut(value).default_shape = Some(vec![3]));
    assert_eq!(target.check(&Toy, &graph, add).refusal().unwrap().message, "[3] POOL true true [SUM]");
}

#[test]
fn readers_see_through_absorbed_ops_on_constants_only() {
    let target = target(
        "[[absorb]]\nops = ['WIDEN']\n[[accept]]\nops = ['ADD']\nconstant = [1]\nencodings = []
         [[warn]]\nreason = '{uniform(y)} {dtype(y)} {encoding(y)}'",
    );
    let (mut graph, ty) = (Graph::default(), TensorType::new(F32, [2]));
    let (given, weights) = (graph.add_input("", ty.clone()), graph.add_constant(&Tensor::filled(F16, vec![2], 1.5)));
    let (absorbed, prepared) = add_op(&mut graph, "WIDEN", &[weights], ty.clone());
    let (computed, widened) = add_op(&mut graph, "WIDEN", &[given], ty.clone());
    let (with_weights, _) = add_op(&mut graph, "ADD", &[given, prepared], ty.clone());
    let (without, _) = add_op(&mut graph, "ADD", &[given, widened], ty);
    assert_eq!(target.check(&Toy, &graph, absorbed), Verdict::Absorbed);
    assert_eq!(target.check(&Toy, &graph, with_weights), Verdict::Accepted);
    assert_eq!(target.warnings(&Toy, &graph, with_weights)[0].message, "1.5 float32 absorbed");
    assert_refused(target.check(&Toy, &graph, computed), RefusalKind::Op, "");
    assert_refused(target.check(&Toy, &graph, without), RefusalKind::NotConstant, "");
    assert!(target.is_constant(&Toy, &graph, prepared) && !target.is_constant(&Toy, &graph, widened));
}

#[test]
fn a_fatal_op_outside_the_kept_partition_does_no_harm_unless_it_is_unloadable() {
    let (mut graph, ty) = (Graph::default(), TensorType::new(F32, [2]));
    let mut value = graph.add_input("", ty.clone());
    for name in ["ADD", "ADD", "POOL", "SUM"] {
        value = add_op(&mut graph, name, &[value], ty.clone()).1;
    }
    let place = |keep: &str, table: &str| {
        let forms = format!("[[accept]]\nops = ['ADD', 'SUM']\n[[{table}]]\nops = ['SUM']\nreason = 'crash'");
        target(&format!("[partition]\nkeep = '{keep}'\n{forms}")).place(&Toy, &graph)
    };
    let harmless = place("largest", "fatal");
    assert_eq!((harmless.fatal, harmless.cpu_ops(), harmless.partitions()), (None, 2, 1));
    assert_eq!(place("all", "fatal").fatal, graph.producer(value));
    assert_eq!(place("largest", "unloadable").fatal, graph.producer(value));
}

#[test]
fn only_the_pinned_axes_may_be_dynamic() {
    let target = target("static_shapes = true\npinned_axes = 1\n[[accept]]\nops = ['ADD']");
    let check = |dims: [Dim; 2]| {
        let (mut graph, ty) = (Graph::default(), TensorType::new(F32, dims));
        let given = graph.add_input("", ty.clone());
        let (add, added) = add_op(&mut graph, "ADD", &[given], ty);
        [given, added].into_iter().for_each(|value| graph.value_mut(value).default_shape = Some(vec![3, 3]));
        target.check(&Toy, &graph, add)
    };
    assert_eq!(check([Dim::Unknown, 3.into()]), Verdict::Accepted);
    assert_refused(check([3.into(), Dim::Unknown]), RefusalKind::Shape, "the device takes static shapes");
}

#[test]
fn an_op_that_the_compiler_drops_runs_only_for_a_refused_reader() {
    let target = target("[[absorb]]\nops = ['WIDEN']\nany_operands = true\n[[accept]]\nops = ['ADD']");
    let cpu_ops = |reader| {
        let (mut graph, ty) = (Graph::default(), TensorType::new(F32, [2]));
        let given = graph.add_input("", ty.clone());
        let (_, widened) = add_op(&mut graph, "WIDEN", &[given], ty.clone());
        let (_, result) = add_op(&mut graph, reader, &[widened], ty);
        graph.set_outputs(vec![result]);
        assert!(!target.is_constant(&Toy, &graph, widened));
        target.place(&Toy, &graph).cpu_ops()
    };
    assert_eq!((cpu_ops("ADD"), cpu_ops("POOL")), (0, 2));
    let misplaced = load(&[("mine.toml", &extension("[[refuse]]\nany_operands = true\nreason = ''"))]);
    assert!(misplaced.unwrap_err().to_string().contains("belongs in an `[[absorb]]` table"));
}
