//! Activations that are broken up keep their relative accuracy, in float32 and in float16.

use inseam_ir::DType::{self, F16, F32};
use inseam_ir::{Graph, Tensor};
use inseam_ops::lower_node;

use crate::net::{Net, device};

fn rounded(dtype: DType, tensor: &Tensor) -> Tensor {
    let narrow = Tensor::from_floats(dtype, tensor.shape().to_vec(), &tensor.to_floats().unwrap());
    Tensor::from_floats(F32, tensor.shape().to_vec(), &narrow.to_floats().unwrap())
}

/// Runs a float32 graph with each operand and result rounded to `dtype`.
fn run(net: &Net, graph: &Graph, dtype: DType, x: &Tensor) -> Vec<f64> {
    let mut values = std::collections::HashMap::from([(graph.inputs()[0], x.clone())]);
    for node in graph.order().into_iter().map(|node| &graph[node]) {
        let lowered = lower_node(net.dialect, graph, node).unwrap();
        let operands = lowered.operands.iter().map(|&position| node.input(position).unwrap());
        let operands = operands.map(|value| graph[value].tensor().unwrap_or_else(|| values[&value].clone()));
        let operands = operands.map(|operand| rounded(dtype, &operand));
        let result = inseam_eval::evaluate(&lowered.program, &Vec::from_iter(operands)).unwrap().remove(0);
        let result = rounded(dtype, &result);
        assert!(result.to_floats().unwrap().iter().all(|value| value.is_finite()), "{} overflows", node.op);
        values.insert(node.outputs[0], result);
    }
    values[&graph.outputs()[0]].to_floats().unwrap()
}

fn assert_accurate(op: &str, dtype: DType, exact: fn(f64) -> f64) {
    let sizes = (-140..=150).map(|step| 2f64.powf(f64::from(step) / 10.0));
    let x: Vec<f64> = sizes.flat_map(|size| [size, -size]).collect();
    let (x, mut net) = (rounded(dtype, &Tensor::from_floats(F32, vec![x.len()], &x)), Net::onnx());
    let input = net.input(F32, x.shape());
    net.op(op, &[input], F32, x.shape());
    let basics = ["Abs", "Add", "Div", "Exp", "Log", "Max", "Min", "Mul", "Neg", "Relu", "Sub", "Tanh"];
    let graph = net.legalized(&device(&basics, "")).unwrap();
    // Below `least`, a factor of the result is subnormal.
    let (relative, least) = if dtype == F32 { (1e-6, 1e-36) } else { (4e-3, 1e-6) };
    for (x, found) in x.to_floats().unwrap().into_iter().zip(run(&net, &graph, dtype, &x)) {
        let expected = exact(x);
        assert!((found - expected).abs() <= relative * expected.abs() + least, "{op}({x}) = {expected}, not {found}");
    }
}

fn softplus(x: f64) -> f64 {
    x.max(0.0) + (-x.abs()).exp().ln_1p()
}

fn elu(x: f64) -> f64 {
    if x > 0.0 { x } else { x.exp_m1() }
}

#[test]
fn softplus_and_mish_hold_for_very_negative_numbers() {
    for dtype in [F32, F16] {
        assert_accurate("Softplus", dtype, softplus);
        assert_accurate("Mish", dtype, |x| x * softplus(x).tanh());
    }
}

#[test]
fn exponential_units_hold_near_zero() {
    assert_accurate("Celu", F32, elu);
    assert_accurate("Elu", F32, elu);
    assert_accurate("Selu", F32, |x| 1.050_701 * if x > 0.0 { x } else { 1.673_263_2 * elu(x) });
}
