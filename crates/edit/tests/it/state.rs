use inseam_edit::{StatePort, has_state, make_state_explicit, make_stateless};
use inseam_ir::{DType, Graph, GraphId, Module, NodeId, Region, Tensor, TensorType};

use crate::models::*;

fn never(_: &Graph, _: NodeId) -> Option<Graph> {
    None
}

fn expand_rnn(graph: &Graph, id: NodeId) -> Option<Graph> {
    let mut body = Graph::default();
    let inputs = Region::of(graph, vec![id]).inputs;
    let [x, h] = [0, 1].map(|index| body.add_input("", graph[inputs[index]].ty.clone()));
    let [w, r, b] = [1, 2, 3].map(|index| body.add_constant(&graph[graph[id].input(index).unwrap()].tensor().unwrap()));
    let terms = [body.op("", "FULLY_CONNECTED", &[x, w, b]), body.op("", "FULLY_CONNECTED", &[h, r])];
    let sum = body.op("", "ADD", &terms);
    let y = body.op("", "TANH", &[sum]);
    body.set_outputs(vec![y, y]);
    Some(body)
}

fn calls_with_feedback(module: &Module, ports: &[StatePort]) -> Vec<Vec<Tensor>> {
    let mut state: Vec<Tensor> = ports.iter().map(|port| port.initial.clone()).collect();
    let call = |input| {
        let mut outputs = run(module, &[vec![input], state.clone()].concat());
        state = outputs.split_off(outputs.len() - ports.len());
        outputs
    };
    stimuli(module).into_iter().map(call).collect()
}

fn explicit(original: &Module) -> (Module, Vec<StatePort>) {
    let mut module = original.clone();
    let ports = make_state_explicit(&mut module, &Tflite, &never).unwrap();
    assert!(!has_state(&module));
    assert_eq!(calls_with_feedback(&module, &ports), calls(original));
    (module, ports)
}

fn refusal(mut module: Module) -> String {
    let before = module.main().to_string();
    let error = make_state_explicit(&mut module, &Tflite, &never).unwrap_err();
    assert_eq!(module.main().to_string(), before);
    error.to_string()
}

#[test]
fn variables_become_trailing_inputs_and_outputs() {
    assert!(has_state(&accumulator()));
    let (module, state) = explicit(&accumulator());
    assert_eq!((module.graph_count(), ops(module.main())), (1, vec!["ADD", "MUL", "ABS"]));
    assert_eq!(interface(module.main()), [["x", "a_in", "b_c_in"], ["y", "a_out", "b_c_out"]]);
    assert_eq!(ports(&module.signatures[0]), [["X", "a_in", "b_c_in"], ["Y", "a_out", "b_c_out"]]);
    assert_eq!([&state[0].initial, &state[1].initial], [&floats(&[1.0, 2.0]), &floats(&[-3.0, -4.0])]);
}

#[test]
fn a_read_sees_the_last_assignment_and_every_output_has_its_own_tensor() {
    let (module, _) = explicit(&with_variables(|graph, x| {
        let old = graph.read("a");
        graph.assign("a", x);
        let (new, other) = (graph.read("a"), graph.read("b/c"));
        let y = graph.op("a_out", "SUB", &[new, other]);
        graph.assign("b/c", y);
        vec![old, y]
    }));
    assert_eq!(interface(module.main())[1], ["", "a_out", "a_2_out", "b_c_out"]);
    assert!(module.main().outputs().iter().all(|&output| module.main().producer(output).is_some()));
}

#[test]
fn a_variable_without_an_initialiser_starts_as_zero() {
    let mut module = with_variables(|graph, _| vec![graph.read("other")]);
    assert_eq!(make_state_explicit(&mut module, &Tflite, &never).unwrap()[0].initial, floats(&[0.0, 0.0]));
}

#[test]
fn a_variable_of_unknown_rank_takes_the_shape_that_it_starts_with() {
    let mut module = accumulator();
    let graph = &mut module[GraphId::MAIN];
    for result in Vec::from_iter(graph.nodes().flat_map(|(_, node)| node.outputs.clone())) {
        if graph[result].ty.dtype() == DType::F32 {
            graph.value_mut(result).ty = TensorType::unranked(DType::F32);
        }
    }
    let state = make_state_explicit(&mut module, &Tflite, &never).unwrap();
    assert_eq!(module.main()[state[0].input].ty, pair());
    assert_eq!(calls_with_feedback(&module, &state), calls(&accumulator()));
}

#[test]
fn entry_points_that_share_a_variable_share_its_name() {
    let mut module = accumulator();
    let mut reset = Graph::new("reset");
    let value = reset.add_input("value", pair());
    reset.assign("a", value);
    let reset = module.add_graph(reset);
    sign(&mut module, reset, "reset");
    let state = make_state_explicit(&mut module, &Tflite, &never).unwrap();
    module.validate().unwrap();
    let names: Vec<_> = state.iter().map(|port| (port.graph.position(), &*port.name)).collect();
    assert_eq!(names, [(0, "a"), (0, "b_c"), (1, "a")]);
    assert_eq!(ports(&module.signatures[1]), [vec!["VALUE", "a_in"], vec!["a_out"]]);
}

#[test]
fn a_fused_op_is_expanded() {
    let (original, mut module) = (fused_rnn(3), fused_rnn(3));
    assert!(has_state(&module));
    let state = make_state_explicit(&mut module, &Tflite, &expand_rnn).unwrap();
    assert_eq!(interface(module.main()), [["x", "h_in"], ["y", "h_out"]]);
    for (expected, found) in calls(&original).iter().zip(calls_with_feedback(&module, &state)) {
        assert!(error(&expected[0], &found[0]) < 1e-5);
    }
}

#[test]
fn a_stateless_model_answers_every_call_as_the_first() {
    for original in [accumulator(), fused_rnn(3)] {
        let mut module = original.clone();
        make_stateless(&mut module, &Tflite, &expand_rnn).unwrap();
        assert!(!has_state(&module) && !ops(module.main()).contains(&"ABS"));
        assert_eq!(interface(module.main()), interface(original.main()));
        assert!(module.signatures.iter().map(ports).eq(original.signatures.iter().map(ports)));
        for (input, found) in stimuli(&original).into_iter().zip(calls(&module)) {
            assert!(error(&run(&original, &[input])[0], &found[0]) < 1e-5);
        }
    }
}

#[test]
fn what_cannot_be_converted_is_refused() {
    assert!(refusal(fused_rnn(3)).contains("keeps state in its operands"));
    assert!(refusal(with_variables(|graph, _| vec![graph.handle("a")])).contains("handle is passed on"));
    let retyped = with_variables(|graph, _| {
        let (old, integers) = (graph.read("a"), graph.add_constant(&Tensor::from_ints(DType::I32, vec![2], &[1, 2])));
        graph.assign("a", integers);
        vec![old]
    });
    assert_eq!(refusal(retyped), "`a` is read as float32[2] but stored as int32[2]");

    let mut nested = with_variables(|_, x| vec![x]);
    let x = nested[GraphId::MAIN].inputs()[0];
    branch(&mut nested, x, |graph, argument| {
        graph.assign("a", argument);
        argument
    });
    assert!(has_state(&nested));
    assert!(refusal(nested).contains("it is used inside"));
}

#[test]
fn variables_that_only_an_initialiser_sets_are_no_state() {
    assert!(!has_state(&with_variables(|graph, _| vec![graph.read("a")])));
}
