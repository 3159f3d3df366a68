use std::collections::HashMap;

use inseam_edit::{Error, Split, split};
use inseam_eval::Interpreter;
use inseam_ir::{Graph, GraphId, Module, Name, Tensor};

use crate::models::*;

/// Puts the listed ops on device 1, and the others on device 0.
fn split_by(module: &Module, accelerated: &[&str]) -> Result<Split, Error> {
    let devices = module.main().nodes().map(|(id, node)| (id, usize::from(accelerated.contains(&&*node.op))));
    split(module, &Tflite, &devices.collect())
}

fn assert_same_calls(original: &Module, split: &Split) {
    split.parts.iter().for_each(|part| part.module.validate().unwrap());
    let mut interpreters: Vec<_> = split.parts.iter().map(|part| Interpreter::new(&part.module, &Tflite)).collect();
    let mut state: Vec<Tensor> = split.carried.iter().map(|carried| carried.initial.clone()).collect();
    for (input, expected) in stimuli(original).into_iter().zip(calls(original)) {
        let mut tensors: HashMap<Name, Tensor> = split.carried.iter().map(|c| c.input.clone()).zip(state).collect();
        tensors.insert(split.inputs[0].clone(), input);
        for (part, interpreter) in split.parts.iter().zip(&mut interpreters) {
            let [inputs, outputs] = interface(part.module.main());
            let arguments: Vec<Tensor> = inputs.iter().map(|&name| tensors[name].clone()).collect();
            tensors
                .extend(outputs.into_iter().map(Name::from).zip(interpreter.run(GraphId::MAIN, &arguments).unwrap()));
        }
        assert_eq!(split.outputs.iter().map(|name| tensors[name].clone()).collect::<Vec<_>>(), expected);
        state = split.carried.iter().map(|carried| tensors[&carried.output].clone()).collect();
    }
}

fn checked(module: &Module, accelerated: &[&str]) -> Split {
    let split = split_by(module, accelerated).unwrap();
    assert_same_calls(module, &split);
    split
}

fn contents(split: &Split) -> Vec<(usize, Vec<&str>)> {
    split.parts.iter().map(|part| (part.device, ops(part.module.main()))).collect()
}

/// The fewest turns of devices that finish every op, by trying all sequences of turns.
fn fewest_turns(reads: &[Vec<usize>], devices: &[usize], device_count: usize) -> usize {
    let take_turn = |mut done: Vec<bool>, device| {
        (0..done.len()).for_each(|op| done[op] |= devices[op] == device && reads[op].iter().all(|&read| done[read]));
        done
    };
    let next = |states: &Vec<Vec<bool>>| {
        Some(states.iter().flat_map(|done| (0..device_count).map(|device| take_turn(done.clone(), device))).collect())
    };
    let mut rounds = std::iter::successors(Some(vec![vec![false; devices.len()]]), next);
    rounds.position(|states| states.iter().any(|done| !done.contains(&false))).unwrap()
}

#[test]
fn random_graphs_keep_their_results_in_the_fewest_parts() {
    for seed in 0..80 {
        let (mut rng, device_count) = (fastrand::Rng::with_seed(seed), 2 + seed as usize % 2);
        let mut graph = Graph::new("main");
        let (mut values, mut reads) = (vec![graph.add_input("same", pair())], Vec::new());
        for _ in 0..10 {
            let operands = [(); 2].map(|()| rng.usize(..values.len()));
            values.push(graph.op("same", ["ADD", "SUB"][rng.usize(..2)], &operands.map(|index| values[index])));
            reads.push(operands.iter().filter_map(|index| index.checked_sub(1)).collect());
        }
        graph
            .set_outputs(values.into_iter().filter(|&value| graph.use_count(value) == 0 || rng.u8(..5) == 0).collect());
        let devices: Vec<usize> = (0..10).map(|_| rng.usize(..device_count)).collect();
        let module = Module::new(graph);
        let split = split(&module, &Tflite, &module.main().order().into_iter().zip(devices.clone()).collect()).unwrap();
        assert_same_calls(&module, &split);
        let fewest = fewest_turns(&reads, &devices, device_count);
        let most = if device_count == 2 { fewest } else { devices.chunk_by(|a, b| a == b).count() };
        assert!((fewest..=most).contains(&split.parts.len()), "seed {seed}");
    }
}

#[test]
fn prepared_constants_go_to_each_user_and_bodies_go_with_their_op() {
    let mut graph = Graph::new("main");
    let (x, constant) = (graph.add_input("x", pair()), graph.add_constant(&floats(&[1.0, 2.0])));
    let weight = graph.op("weight", "NEG", &[constant]);
    let product = graph.op("product", "MUL", &[x, weight]);
    let mut module = Module::new(graph);
    let size = branch(&mut module, product, |graph, argument| graph.op("", "ABS", &[argument]));
    let y = module[GraphId::MAIN].op("y", "ADD", &[size, weight]);
    module[GraphId::MAIN].set_outputs(vec![y, weight, constant, y]);
    let split = checked(&module, &["MUL"]);
    assert_eq!(contents(&split), [(1, vec!["NEG", "MUL"]), (0, vec!["NEG", "IF", "ADD"])]);
    assert_eq!(split.parts.iter().map(|part| part.module.graph_count()).collect::<Vec<_>>(), [1, 3]);
}

#[test]
fn a_variable_stays_in_the_one_part_that_uses_it() {
    let module = with_variables(|graph, x| {
        let (negated, old) = (graph.op("", "NEG", &[x]), graph.op("", "ABS", &[x]));
        graph.assign("a", old);
        let new = graph.read("a");
        vec![graph.op("y", "MUL", &[negated, new])]
    });
    let split = checked(&module, &["NEG", "MUL"]);
    assert!(split.carried.is_empty());
    assert_eq!(split.parts.iter().map(|part| part.module.graph_count()).collect::<Vec<_>>(), [2, 1]);
    assert!(checked(&accumulator(), &[]).carried.is_empty());
    assert!(checked(&fused_rnn(2), &[]).carried.is_empty());
}

#[test]
fn a_variable_that_several_parts_use_is_carried() {
    let split = checked(&accumulator(), &["ADD", "ABS"]);
    assert_eq!(contents(&split), [(1, vec!["ADD"]), (0, vec!["MUL"]), (1, vec!["ABS"])]);
    assert_eq!((split.inputs.len(), split.outputs.len(), split.carried.len()), (1, 1, 2));
}

#[test]
fn a_variable_that_never_changes_is_initialised_in_each_part() {
    let module = with_variables(|graph, x| {
        let first = graph.read("a");
        vec![graph.op("y", "MUL", &[x, first]), graph.read("a")]
    });
    let devices = module.main().order().into_iter().zip([0, 0, 0, 0, 1, 1]).collect();
    let split = split(&module, &Tflite, &devices).unwrap();
    assert_same_calls(&module, &split);
    assert_eq!((split.parts.len(), split.carried.len()), (2, 0));
}

#[test]
fn what_cannot_be_split_is_refused() {
    let mut module = accumulator();
    assert!(split(&module, &Tflite, &HashMap::new()).unwrap_err().0.contains("has no device"));
    let x = module.main().inputs()[0];
    branch(&mut module, x, |graph, _| graph.read("a"));
    assert!(split_by(&module, &["IF"]).unwrap_err().0.starts_with("state would be shared between parts"));
    let other = module.add_graph(Graph::new("other"));
    sign(&mut module, other, "other");
    assert!(split_by(&module, &[]).unwrap_err().0.contains("several entry points"));
}
