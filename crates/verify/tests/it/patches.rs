//! Sound patches pass, and deliberately broken ones are caught.

use inseam_ir::Exactness::{self, Approximate, Exact, Rounding};
use inseam_ir::{DType, Def, Dim, Element, Graph, GraphId, Module, Node, Patch, Region, Tensor, TensorType, ValueId};
use inseam_ops::Binary::*;
use inseam_ops::{Activations, Op, Unary, WindowAxis};
use inseam_verify::{PatchCheck, check_patch};

use crate::toy::{Builder, Toy, floats, graph};

type Body<'a> = &'a dyn Fn(&mut Builder, &[ValueId]) -> ValueId;

/// A region, to which replacements are offered.
struct Original {
    module: Module,
    id: GraphId,
    ranges: Vec<Option<(f64, f64)>>,
}

impl Original {
    fn new(inputs: &[TensorType], body: Body<'_>) -> Original {
        Original { module: Module::new(graph(inputs, body)), id: GraphId::MAIN, ranges: vec![None; inputs.len()] }
    }

    fn check(&self, exactness: Exactness, body: Body<'_>) -> PatchCheck {
        let own: &Graph = &self.module[self.id];
        let region = Region::whole(own);
        let types: Vec<TensorType> = own.inputs().iter().map(|&id| own[id].ty.clone()).collect();
        let mut body = graph(&types, body);
        for (&old, new) in own.inputs().iter().zip(body.inputs().to_vec()) {
            body.value_mut(new).def = own[old].def.clone();
        }
        check_patch(&self.module, self.id, &Patch { name: "test".into(), exactness, region, body }, &Toy, &self.ranges)
    }

    #[track_caller]
    fn accepts(&self, exactness: Exactness, body: Body<'_>) {
        let check = self.check(exactness, body);
        assert!(matches!(check, PatchCheck::Same(_)), "{check:?}");
    }

    #[track_caller]
    fn rejects(&self, exactness: Exactness, body: Body<'_>) {
        let check = self.check(exactness, body);
        assert!(matches!(check, PatchCheck::Differs(_)), "{check:?}");
    }
}

fn dense(b: &mut Builder, x: ValueId, scale: f64, bias: Option<f64>) -> ValueId {
    let operands: Vec<_> =
        [x, b.weights(&[256, 8], scale)].into_iter().chain(bias.map(|s| b.weights(&[8], s))).collect();
    b.op(
        Op::MatMul {
            transpose_lhs: false,
            transpose_rhs: false,
            activations: Activations::AsGiven,
            rescaling: Default::default(),
        },
        &operands,
    )
}

#[test]
fn a_wrong_axis_is_caught() {
    let softmax = |axis| move |b: &mut Builder, x: &[ValueId]| b.op(Op::Softmax { axis, beta: 1.0 }, x);
    let original = Original::new(&[floats(&[4, 4])], &softmax(1));
    original.accepts(Exact, &softmax(1));
    original.rejects(Rounding, &softmax(0));
    original.rejects(Approximate, &softmax(0));
}

#[test]
fn a_swapped_operand_is_caught() {
    for element in [DType::F32.into(), DType::I32.into(), Element::quantized(DType::I8, 0.1, 3)] {
        let original = Original::new(&vec![TensorType::scalar(element); 2], &|b, x| b.binary(Sub, x[0], x[1]));
        original.accepts(Exact, &|b, x| b.binary(Sub, x[0], x[1]));
        original.rejects(Rounding, &|b, x| b.binary(Sub, x[1], x[0]));
    }
}

#[test]
fn a_dropped_bias_and_a_scale_off_by_a_hundredth_are_caught() {
    let original = Original::new(&[floats(&[2, 256])], &|b, x| {
        let product = dense(b, x[0], 1.0, Some(0.001));
        b.with(Mul, product, 0.3)
    });
    original.accepts(Rounding, &|b, x| dense(b, x[0], 0.3, Some(0.0003)));
    original.rejects(Exact, &|b, x| dense(b, x[0], 0.3, Some(0.0003)));
    original.rejects(Rounding, &|b, x| dense(b, x[0], 0.3, None));
    original.rejects(Rounding, &|b, x| dense(b, x[0], 0.303, Some(0.0003)));
    original.accepts(Approximate, &|b, x| dense(b, x[0], 0.303, Some(0.0003)));
}

#[test]
fn cancellation_raises_no_alarm_and_hides_no_fault() {
    let original = Original::new(&[floats(&[64])], &|b, x| {
        let raised = b.with(Add, x[0], 3000.0);
        b.with(Sub, raised, 3000.0)
    });
    original.accepts(Rounding, &|_, x| x[0]);
    original.rejects(Rounding, &|b, x| b.with(Mul, x[0], 1.01));
}

#[test]
fn a_pole_raises_no_alarm_and_hides_no_fault() {
    let original = Original::new(&[floats(&[20_000])], &|b, x| {
        let shifted = b.with(Add, x[0], 0.7);
        let scaled = b.with(Mul, shifted, 0.3);
        b.binary(Div, x[0], scaled)
    });
    let expanded = |offset: f64| {
        move |b: &mut Builder, x: &[ValueId]| {
            let scaled = b.with(Mul, x[0], 0.3);
            let shifted = b.with(Add, scaled, offset);
            b.binary(Div, x[0], shifted)
        }
    };
    original.accepts(Rounding, &expanded(0.21));
    original.rejects(Rounding, &expanded(0.2121));
}

#[test]
fn ties_and_distant_thresholds_are_tried() {
    let original = Original::new(&[floats(&[3])], &|b, x| b.with(Greater, x[0], 0.3));
    original.rejects(Exact, &|b, x| b.with(GreaterEqual, x[0], 0.3));
    let clamp = |high| move |b: &mut Builder, x: &[ValueId]| b.unary(Unary::Clamp { low: 0.0, high }, x[0]);
    Original::new(&[floats(&[64])], &clamp(500.0)).rejects(Exact, &clamp(f32::INFINITY));
}

#[test]
fn narrowing_needs_a_range_and_is_tried_at_its_ends() {
    let mut original = Original::new(&[TensorType::new(DType::I64, [1])], &|b, x| b.with(Add, x[0], 1.0));
    let through = |dtype: DType| {
        move |b: &mut Builder, x: &[ValueId]| {
            let narrow = b.op_as(Op::Cast, x, dtype);
            let sum = b.with(Add, narrow, 1.0);
            b.op_as(Op::Cast, &[sum], DType::I64)
        }
    };
    original.rejects(Exact, &through(DType::I32));
    original.ranges = vec![Some((-5.0, 16_777_215.0))];
    original.accepts(Exact, &through(DType::F32));
    original.ranges = vec![Some((-5.0, 2_147_483_647.0))];
    original.rejects(Exact, &through(DType::I32));
}

#[test]
fn indices_stay_in_range_even_behind_arithmetic() {
    let lookup = |offset: f64, scale: f64| {
        move |b: &mut Builder, x: &[ValueId]| {
            let (table, indices) = (b.weights(&[5, 3], scale), b.with(Add, x[0], offset));
            b.op(Op::Gather { axis: 0, batch_dims: 0 }, &[table, indices])
        }
    };
    let original = Original::new(&[TensorType::new(DType::I32, [40])], &lookup(2.0, 1.0));
    original.accepts(Exact, &lookup(2.0, 1.0));
    original.rejects(Rounding, &lookup(2.0, 1.01));
    original.rejects(Rounding, &lookup(9.0, 1.0));
}

#[test]
fn every_pair_of_bytes_is_tried() {
    let original = Original::new(&vec![TensorType::new(DType::I8, [16, 16]); 2], &|b, x| b.binary(Max, x[0], x[1]));
    for (first, second) in [(-128.0, 127.0), (41.0, -77.0), (3.0, 90.0)] {
        original.rejects(Exact, &|b, x| {
            let hits = [b.with(Equal, x[0], first), b.with(Equal, x[1], second)];
            let (both, right, wrong) =
                (b.binary(And, hits[0], hits[1]), b.binary(Max, x[0], x[1]), b.binary(Min, x[0], x[1]));
            b.op(Op::Select, &[both, wrong, right])
        });
    }
}

#[test]
fn one_quantization_step_is_rounding_and_two_are_not() {
    let shift = |by: f64| move |b: &mut Builder, x: &[ValueId]| b.with(Add, x[0], by);
    let original = Original::new(&[TensorType::new(Element::quantized(DType::I8, 0.5, 0), [5])], &shift(1.0));
    original.accepts(Rounding, &shift(1.5));
    original.rejects(Exact, &shift(1.5));
    original.rejects(Rounding, &shift(2.0));
}

#[test]
fn dynamic_lengths_vary() {
    let ty = TensorType::new(DType::F32, [Dim::symbol("n") * 2]);
    let mean = Op::Reduce { kind: inseam_ops::Reduction::Mean, axes: vec![0], keep_dims: false };
    let original = Original::new(&[ty], &|b, x| b.op(mean.clone(), x));
    original.accepts(Exact, &|b, x| b.op(mean.clone(), x));
    for length in [2.0, 4.0, 6.0] {
        original.rejects(Rounding, &|b, x| {
            let sum = b.sum(x[0], 0);
            b.with(Div, sum, length)
        });
    }
}

#[test]
fn what_is_stored_in_state_counts() {
    let storing = |factor: f64| {
        move |b: &mut Builder, x: &[ValueId]| {
            b.0.value_mut(x[0]).def = Def::State;
            let (output, next) = (b.unary(Unary::Abs, x[0]), b.with(Mul, x[0], factor));
            b.declared(Op::Store, &[x[0], next], &[]);
            output
        }
    };
    let original = Original::new(&[floats(&[4])], &storing(0.5));
    original.accepts(Exact, &storing(0.5));
    original.rejects(Rounding, &storing(0.6));
}

#[test]
fn a_region_may_run_other_graphs() {
    let mut module = Module::default();
    let [then_branch, else_branch] =
        [2.0, 3.0].map(|c| module.add_graph(graph(&[floats(&[2])], |b, x| b.with(Mul, x[0], c))));
    let branch =
        |b: &mut Builder, x: &[ValueId]| b.declared(Op::If { then_branch, else_branch }, x, &[floats(&[2])])[0];
    let id = module.add_graph(graph(&[TensorType::scalar(DType::Bool), floats(&[2])], branch));
    let mut original = Original { module, id, ranges: vec![None, None] };
    original.rejects(Exact, &|b, x| b.with(Mul, x[1], 2.0));
    original.ranges[0] = Some((1.0, 1.0));
    original.accepts(Exact, &|b, x| b.with(Mul, x[1], 2.0));
}

#[test]
fn what_cannot_be_compared_is_not_called_the_same() {
    let custom: Body<'_> = &|b, x| b.0.add_op(Node::new("custom", [x[0]]), [floats(&[2])])[0];
    let only_nan: Body<'_> = &|b, x| b.with(Add, x[0], f64::NAN);
    let never_in_range: Body<'_> = &|b, x| {
        let index = b.0.add_constant(&Tensor::int32s(&[7]));
        b.op(Op::Gather { axis: 0, batch_dims: 0 }, &[x[0], index])
    };
    for body in [custom, only_nan, never_in_range] {
        let check = Original::new(&[floats(&[2])], body).check(Exact, body);
        assert!(matches!(check, PatchCheck::Unchecked(_)), "{check:?}");
    }
}

#[test]
fn large_inputs_show_a_fault_at_any_scale_and_at_the_real_shape() {
    let original = Original::new(&[floats(&[1, 96, 96, 8])], &|b, x| b.op(Op::Unary(Unary::Abs), x));
    let clamped = |low: f32, high: f32| {
        move |b: &mut Builder, x: &[ValueId]| {
            let size = b.op(Op::Unary(Unary::Abs), x);
            b.op(Op::Unary(Unary::Clamp { low, high }), &[size])
        }
    };
    original.accepts(Rounding, &clamped(0.0, f32::INFINITY));
    original.rejects(Rounding, &clamped(1e-5, f32::INFINITY));
    original.rejects(Rounding, &clamped(0.0, 20_000.0));

    // A reshape fails on cropped inputs, and the bits are the same but at the ends.
    let reshaped = |low: f32, high: f32| {
        move |b: &mut Builder, x: &[ValueId]| {
            let same = b.op(Op::Reshape([1, 96, 96, 8].map(Dim::Fixed).to_vec()), x);
            clamped(low, high)(b, &[same])
        }
    };
    original.accepts(Rounding, &reshaped(0.0, f32::INFINITY));
    original.rejects(Rounding, &reshaped(1e-5, f32::INFINITY));
    original.rejects(Rounding, &reshaped(0.0, 20_000.0));
}

#[test]
fn reshaped_arithmetic_passes_only_if_it_meets_the_same_elements() {
    let reshaped = |b: &mut Builder, x, dims: &[i64]| b.op(Op::Reshape(dims.iter().map(|&n| n.into()).collect()), &[x]);
    let layer = |shape: &'static [i64], bias: &'static [usize], axis: usize, scale: f64| {
        move |b: &mut Builder, x: &[ValueId]| {
            let (x, bias) = (reshaped(b, x[0], shape), b.weights(bias, scale));
            let sum = if shape.len() == 2 { b.binary(Add, bias, x) } else { b.binary(Add, x, bias) };
            let shares = b.op(Op::Softmax { axis, beta: 1.0 }, &[sum]);
            reshaped(b, shares, &[48, 48, 48])
        }
    };
    let original = Original::new(&[floats(&[48, 48, 48])], &layer(&[48, 48, 48], &[48], 2, 1.0));
    original.accepts(Rounding, &layer(&[2304, 48], &[1, 48], 1, 1.0));
    original.rejects(Rounding, &layer(&[2304, 48], &[1, 48], 0, 1.0));
    original.rejects(Rounding, &layer(&[2304, 48], &[1, 48], 1, 1.1));
    original.rejects(Rounding, &layer(&[48, 48, 48], &[48, 1], 2, 1.0));
    original.rejects(Rounding, &layer(&[48, 48, 48], &[48], 1, 1.0));
    original.rejects(Rounding, &layer(&[48, 2304], &[48, 1], 1, 1.0));
}

#[test]
fn what_a_tiny_crop_cannot_show_is_tried_at_full_size() {
    let conv = |before: i64, scale: f64| {
        move |b: &mut Builder, x: &[ValueId]| {
            let window = vec![WindowAxis { size: 3, stride: 1, dilation: 1, before, after: 2 - before }; 2];
            let filter = b.weights(&[8, 3, 3, 8], scale);
            b.op(Op::Conv { window, groups: 1, activations: Activations::AsGiven }, &[x[0], filter])
        }
    };
    let original = Original::new(&[floats(&[1, 40, 40, 8])], &|b, x| {
        let y = conv(1, 1.0)(b, x);
        b.with(Mul, y, 3.0)
    });
    original.accepts(Rounding, &conv(1, 3.0));
    original.rejects(Rounding, &conv(1, 3.01));
    original.rejects(Rounding, &conv(0, 3.0));
    // Its factor is wrong in the last row alone.
    original.rejects(Rounding, &|b, x| {
        let factors = Vec::from_iter((0..40).map(|row| if row < 39 { 3.0 } else { 2.0 }));
        let (y, factors) = (conv(1, 1.0)(b, x), Tensor::from_floats(DType::F32, vec![40, 1, 1], &factors));
        let factors = b.0.add_constant(&factors);
        b.binary(Mul, y, factors)
    });
}

#[test]
fn a_proof_needs_no_inputs_that_give_numbers() {
    let never_finite = |dims: [i64; 2], term: f64| {
        move |b: &mut Builder, x: &[ValueId]| {
            let x = b.op(Op::Reshape(dims.map(Dim::Fixed).to_vec()), x);
            let zero = b.binary(Sub, x, x);
            let negative = b.with(Sub, zero, term);
            let root = b.unary(Unary::Sqrt, negative);
            b.op(Op::Reshape(vec![Dim::Fixed(1 << 17)]), &[root])
        }
    };
    let original = Original::new(&[floats(&[1 << 17])], &never_finite([512, 256], 1.0));
    original.accepts(Rounding, &never_finite([128, 1024], 1.0));
    assert!(matches!(original.check(Rounding, &never_finite([128, 1024], 2.0)), PatchCheck::Unchecked(_)));
}
