//! Writes `examples/patch_attention.tflite`.

mod model;
#[path = "../../tests/it/sketch.rs"]
#[expect(dead_code, reason = "the tests use the rest")]
mod sketch;

fn main() -> inseam::Result<()> {
    model::patch_attention().save(concat!(env!("CARGO_MANIFEST_DIR"), "/examples/patch_attention.tflite"))
}
