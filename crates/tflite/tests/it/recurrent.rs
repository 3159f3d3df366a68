use inseam_ir::DType::*;
use inseam_ir::{Def, Element, Tensor, TensorType, Value};
use inseam_ops::{Dialect, Undefined};
use inseam_tflite::Tflite;

use crate::support::*;

fn repeated(single: Single, count: usize, tensor: Tensor) -> Single {
    (0..count).fold(single, |single, _| single.constant(tensor.clone()))
}

fn rnn_layer(single: Single) -> Single {
    single
        .constant(floats(&[1, 1], &[1]))
        .constant(floats(&[1, 1], &[10]))
        .constant(floats(&[1], &[0]))
        .state(F32, &[1, 1])
}

#[test]
fn an_rnn_keeps_its_state_between_calls() {
    let rnn = rnn_layer(op("UNIDIRECTIONAL_SEQUENCE_RNN").input(floats(&[1, 2, 1], &[1, 2])));
    rnn.gives_in_turn(&[&[floats(&[1, 2, 1], &[1, 12])], &[floats(&[1, 2, 1], &[121, 1212])]]);
}

#[test]
fn the_second_layer_of_a_bidirectional_rnn_runs_backwards() {
    let rnn = op("BIDIRECTIONAL_SEQUENCE_RNN").with("time_major", true).with("merge_outputs", true);
    let rnn = rnn_layer(rnn_layer(rnn.input(floats(&[2, 1, 1], &[1, 2])))).absent(3);
    rnn.gives(floats(&[2, 1, 2], &[1, 21, 12, 2]));
}

#[test]
fn an_svdf_weighs_its_memory() {
    let svdf = op("SVDF").with("rank", 1).input(floats(&[1, 1], &[3])).constant(floats(&[1, 1], &[2]));
    let svdf = svdf.constant(floats(&[1, 2], &[10, 1])).absent(1).state(F32, &[1, 2]);
    svdf.gives_in_turn(&[&[floats(&[1, 1], &[6])], &[floats(&[1, 1], &[66])]]);
}

/// The outputs of one cell whose weights are all 1 and whose biases are 0, on the inputs 1 and -1.
fn cell_outputs() -> [f64; 2] {
    let (mut output, mut cell) = (0f64, 0f64);
    [1.0, -1.0].map(|input| {
        let gate = 1.0 / (1.0 + (-(input + output)).exp());
        cell = gate * cell + gate * (input + output).tanh();
        output = gate * cell.tanh();
        output
    })
}

/// Has all its operands but the states.
fn lstm(input: Tensor, weight: Tensor, bias: Tensor) -> Single {
    let lstm = op("UNIDIRECTIONAL_SEQUENCE_LSTM").with("fused_activation_function", "TANH").input(input);
    repeated(repeated(lstm, 8, weight).absent(3), 4, bias).absent(2)
}

#[test]
fn a_float_lstm_unrolls() {
    let lstm = lstm(floats(&[1, 2, 1], &[1, -1]), floats(&[1, 1], &[1]), floats(&[1], &[0]));
    let lstm = lstm.state(F32, &[1, 1]).state(F32, &[1, 1]);
    lstm.clone().gives(floats(&[1, 2, 1], &cell_outputs()));
    assert!(matches!(lstm.with("fused_activation_function", "NONE").inferred(), Err(Undefined::Unsupported(_))));
}

#[test]
fn an_integer_lstm_takes_its_output_scale_from_its_intermediates() {
    let (hidden, sums) = (int8(1.0 / 128.0, 0), Element::quantized(I32, 1.0 / 4096.0, 0));
    let fine = |shape: &[usize], values: &[i32]| tensor(int8(1.0 / 64.0, 0), shape, values);
    let lstm = lstm(fine(&[1, 2, 1], &[64, -64]), fine(&[1, 1], &[64]), tensor(sums, &[1], &[0]));
    let mut lstm =
        lstm.state(hidden.clone(), &[1, 1]).state(Element::quantized(I16, 1.0 / 4096.0, 0), &[1, 1]).absent(4);
    for _ in 0..5 {
        lstm = lstm.value(Value::new("", TensorType::new(hidden.clone(), [0]), Def::Unbound));
    }
    lstm.node.implicit_inputs = 5;
    assert!(Tflite.schema(&lstm.node.op).unwrap().has_effects);
    lstm.gives(tensor(hidden, &[1, 2, 1], &cell_outputs().map(|output| (output * 128.0).round())));
}
