use inseam_edit::keep_signatures;
use inseam_ir::{GraphId, Module};

use crate::models::*;

/// `step` has an initialiser, and `flip` a branch.
fn two_entries() -> Module {
    let mut module = accumulator();
    let mut flip = inseam_ir::Graph::new("flip");
    let x = flip.add_input("x", pair());
    let flip = module.add_graph(flip);
    module.make_main(flip);
    let y = branch(&mut module, x, |graph, argument| graph.op("", "NEG", &[argument]));
    module[GraphId::MAIN].set_outputs(vec![y]);
    sign(&mut module, GraphId::MAIN, "flip");
    module.make_main(flip);
    module
}

fn kept(keys: &[&str]) -> Module {
    let mut module = two_entries();
    keep_signatures(&mut module, &strings(keys)).unwrap();
    module
}

#[test]
fn the_first_kept_signature_becomes_main_and_takes_its_callees_along() {
    let module = kept(&["flip"]);
    assert_eq!((module.graph_count(), module.signatures.len(), module.signatures[0].graph), (3, 1, GraphId::MAIN));
    assert_eq!(run(&module, &[floats(&[1.0, 2.0])]), [floats(&[-1.0, -2.0])]);
}

#[test]
fn a_kept_main_graph_stays_main() {
    for (keys, graphs) in [(&["step"][..], 2), (&["flip", "step"], 5), (&[], 5)] {
        let module = kept(keys);
        assert_eq!((module.graph_count(), calls(&module)), (graphs, calls(&accumulator())));
    }
}

#[test]
fn an_unknown_key_is_an_error() {
    let error = keep_signatures(&mut two_entries(), &strings(&["step", "flips"])).unwrap_err();
    assert_eq!(error.0, "there is no signature `flips` among `step`, `flip`; did you mean `flip`?");
}
