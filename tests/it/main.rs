mod advising;
mod barriers;
mod converting;
mod coverage;
mod drawing;
mod effort;
#[path = "../../examples/make_example/model.rs"]
mod example;
mod fitting;
mod flex;
mod float16;
mod half_size;
mod interface;
mod layers;
mod listing;
mod loading;
mod lowering_opsets;
mod memory;
mod op_tables;
mod partial_order;
mod quantizing;
mod resizing;
mod simplifying_onnx;
mod sketch;
mod verifying;

/// The ops of all of a model's graphs, in order.
fn ops(model: &inseam::Model) -> String {
    let module = inseam_tflite::read(model.to_bytes().unwrap().into()).unwrap();
    Vec::from_iter(module.graphs().flat_map(|(_, graph)| graph.nodes()).map(|(_, node)| &*node.op)).join(" ")
}

/// The outputs are the same, and not because a rewrite had to be dropped.
#[track_caller]
fn assert_sound(changes: &inseam::Changes) {
    assert!(changes.dropped.is_empty() && changes.verification.as_ref().is_some_and(|check| check.same), "{changes}");
}
