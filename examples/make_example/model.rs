//! A small vision transformer, written as converters write one: through tensors of rank 5 and 6.

use inseam::Model;
use inseam_ir::{Attrs, DType, ValueId};

use crate::sketch::Sketch;

const WIDTH: usize = 16;

fn dense(s: &mut Sketch, x: ValueId, inputs: usize, outputs: usize) -> ValueId {
    let operands = [x, s.weights(&[outputs, inputs]), s.weights(&[outputs])];
    s.op_with("FULLY_CONNECTED", &operands, Attrs::new().with("keep_num_dims", true))[0]
}

pub fn patch_attention() -> Model {
    let mut s = Sketch::default();
    let image = s.input("image", DType::F32, &[1, 16, 16, 3]);

    // 16 patches of 4 × 4 pixels.
    let grid = s.listed("RESHAPE", image, &[1, 4, 4, 4, 4, 3]);
    let grid = s.listed("TRANSPOSE", grid, &[0, 1, 3, 2, 4, 5]);
    let patches = s.listed("RESHAPE", grid, &[1, 16, 48]);
    let tokens = dense(&mut s, patches, 48, WIDTH);

    // Two heads, with queries, keys and values from one product.
    let packed = dense(&mut s, tokens, WIDTH, 3 * WIDTH);
    let packed = s.listed("RESHAPE", packed, &[1, 16, 3, 2, 8]);
    let packed = s.listed("TRANSPOSE", packed, &[2, 0, 3, 1, 4]);
    let parts = s.op_with("UNPACK", &[packed], Attrs::new().with("num", 3));
    let scores = s.op_with("BATCH_MATMUL", &parts[..2], Attrs::new().with("adj_y", true))[0];
    let attention = s.op_with("SOFTMAX", &[scores], Attrs::new().with("beta", 1.0))[0];
    let heads = s.op("BATCH_MATMUL", &[attention, parts[2]]);
    let heads = s.listed("TRANSPOSE", heads, &[0, 2, 1, 3]);
    let mixed = s.listed("RESHAPE", heads, &[1, 16, WIDTH as i64]);
    let tokens = s.op("ADD", &[tokens, mixed]);

    // The first token is classified.
    let operands = [tokens, s.ints(&[0, 0, 0]), s.ints(&[1, 1, WIDTH as i64]), s.ints(&[1, 1, 1])];
    let first = s.op_with("STRIDED_SLICE", &operands, Attrs::new().with("shrink_axis_mask", 2))[0];
    let logits = dense(&mut s, first, WIDTH, 10);
    s.graph.value_mut(logits).name = "logits".into();
    s.into_model(&[logits])
}
