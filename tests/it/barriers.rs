//! Ops that the GPU gets wrong only beside certain others. Each faulty form here was seen to be wrong on the device,
//! but for the thin convolutions, whose kernel only other GPUs have.

use inseam::{Model, RewriteClass, RewriteOptions};
use inseam_ir::DType::F32;
use inseam_ir::{Attrs, ValueId};

use crate::fitting::{GPU, on};
use crate::sketch::Sketch;
use crate::{assert_sound, ops};

fn window() -> Attrs {
    Attrs::new().with("padding", "VALID").with("stride_h", 1).with("stride_w", 1)
}

impl Sketch {
    /// A convolution with a filter of this depth, to 8 channels.
    fn convolved(&mut self, x: ValueId, depth: usize, activation: &str) -> ValueId {
        let (filter, bias) = (self.weights(&[8, 2, 2, depth]), self.weights(&[8]));
        self.op_with("CONV_2D", &[x, filter, bias], window().with("fused_activation_function", activation))[0]
    }

    fn pooled(&mut self, op: &str, x: ValueId) -> ValueId {
        self.op_with(op, &[x], window().with("filter_height", 3).with("filter_width", 3))[0]
    }

    fn halves(&mut self, x: ValueId) -> [ValueId; 2] {
        let axis = self.constant(inseam_ir::DType::I32, &[], &[-1.0]);
        self.op_with("SPLIT", &[axis, x], Attrs::new().with("num_splits", 2)).try_into().unwrap()
    }

    fn over_channels(&mut self, op: &str, x: ValueId) -> ValueId {
        let axes = self.ints(&[3]);
        self.op_with(op, &[x, axes], Attrs::new().with("keep_dims", true))[0]
    }

    fn framed(&mut self, x: ValueId, margin: i64, value: f64) -> ValueId {
        let amounts = [0, 0, margin, margin, margin, margin, 0, 0].map(|amount| amount as f64);
        let amounts = self.constant(inseam_ir::DType::I32, &[4, 2], &amounts);
        let fill = self.constant(F32, &[], &[value]);
        if value == 0.0 { self.op("PAD", &[x, amounts]) } else { self.op("PADV2", &[x, amounts, fill]) }
    }
}

fn on_image(channels: usize, build: impl FnOnce(&mut Sketch, ValueId) -> ValueId) -> Model {
    let mut sketch = Sketch::default();
    let x = sketch.input("x", F32, &[1, 6, 6, channels]);
    let result = build(&mut sketch, x);
    sketch.into_model(&[result])
}

/// Whether the model needs a barrier. Either way it must come out right, with the same bits, and stay so.
#[track_caller]
fn is_kept_apart(model: &Model) -> bool {
    let options = on(GPU).rewrite(RewriteOptions::new().class(RewriteClass::Exact).skip_rule("fold-padding"));
    let fitted = inseam::fit(model, &options).unwrap();
    assert_sound(&fitted.changes);
    assert!(fitted.after.miscomputed.is_empty() && fitted.after.load_failure.is_none(), "{fitted}");
    assert_eq!(fitted.after.cpu_ops, 0, "{fitted}");
    assert_eq!(ops(&inseam::fit(&fitted.model, &options).unwrap().model), ops(&fitted.model));
    let has_barrier = fitted.changes.rewrites.iter().any(|rewrite| rewrite.name == "keep-apart");
    assert_eq!(has_barrier, !fitted.before.miscomputed.is_empty() || fitted.before.load_failure.is_some(), "{fitted}");
    has_barrier
}

#[test]
fn zeros_around_a_maximum_count_unless_they_cannot_win() {
    let stem = |activation: &str, margin: i64| {
        on_image(4, |sketch, x| {
            let features = sketch.convolved(x, 4, activation);
            let framed = sketch.framed(features, margin, 0.0);
            sketch.pooled("MAX_POOL_2D", framed)
        })
    };
    assert!(is_kept_apart(&stem("NONE", 1)) && is_kept_apart(&stem("RELU", 3)));
    assert!(!is_kept_apart(&stem("RELU", 1)));
    assert_eq!(
        ops(&inseam::fit(&stem("NONE", 1), &on(GPU)).unwrap().model),
        "CONV_2D PAD RESHAPE MUL RESHAPE MAX_POOL_2D"
    );
}

#[test]
fn padding_counts_in_an_average_and_its_value_in_a_convolution() {
    let padded = |value: f64, is_pooled: bool| {
        on_image(4, |sketch, x| match sketch.framed(x, 1, value) {
            framed if is_pooled => sketch.pooled("AVERAGE_POOL_2D", framed),
            framed => sketch.convolved(framed, 4, "NONE"),
        })
    };
    assert!(is_kept_apart(&padded(0.0, true)) && is_kept_apart(&padded(2.0, false)));
    assert!(!is_kept_apart(&padded(0.0, false)));
}

#[test]
fn spare_channels_are_followed_however_far_they_go() {
    let after_logarithm = |channels: usize, offset: &[usize]| {
        on_image(channels, |sketch, x| {
            let (size, one) = (sketch.op("ABS", &[x]), vec![1.0; offset.iter().product()]);
            let one = sketch.constant(F32, offset, &one);
            let positive = sketch.op("ADD", &[size, one]);
            let level = sketch.op("LOG", &[positive]);
            let mixed = ["SUB", "MUL", "ADD", "MUL", "SUB"].iter().fold(level, |level, op| sketch.op(op, &[level, x]));
            let smooth = sketch.pooled("AVERAGE_POOL_2D", mixed);
            sketch.convolved(smooth, channels, "NONE")
        })
    };
    assert!(is_kept_apart(&after_logarithm(3, &[3])));
    assert!(!is_kept_apart(&after_logarithm(4, &[4])) && !is_kept_apart(&after_logarithm(3, &[])));
}

#[test]
fn a_divisor_that_is_kept_from_zero_leaves_spare_channels_finite() {
    let divided = |least: f64| {
        on_image(3, |sketch, x| {
            let [least, most] = [least, 4.0].map(|bound| sketch.constant(F32, &[], &[bound]));
            let size = sketch.op("EXP", &[x]);
            let size = sketch.op("MUL", &[size, x]);
            let raised = sketch.op("MAXIMUM", &[size, least]);
            let divisor = sketch.op("MINIMUM", &[raised, most]);
            let quotient = sketch.op("DIV", &[x, divisor]);
            sketch.convolved(quotient, 3, "NONE")
        })
    };
    let faults = |least: f64| inseam::explain(&divided(least), &on(GPU)).unwrap().placement.miscomputed.len();
    assert_eq!([0.5, -2.0].map(faults), [0, 1]);
}

#[test]
fn a_factor_stays_out_of_a_convolution_that_has_groups_or_more_channels() {
    let scaled = |channels: usize, depth: usize| {
        on_image(channels, |sketch, x| {
            let factors = sketch.weights(&[8]);
            let scaled = sketch.op("MUL", &[x, factors]);
            sketch.convolved(scaled, depth, "NONE")
        })
    };
    assert!(is_kept_apart(&scaled(8, 4)) && is_kept_apart(&scaled(1, 8)));
    assert!(!is_kept_apart(&scaled(8, 8)));
}

#[test]
fn a_sum_stays_out_of_an_extreme() {
    let reduced = |op: &str| {
        on_image(4, |sketch, x| {
            let other = sketch.op("TANH", &[x]);
            let sum = sketch.op("ADD", &[x, other]);
            sketch.listed(op, sum, &[3])
        })
    };
    assert!(is_kept_apart(&reduced("REDUCE_MAX")) && is_kept_apart(&reduced("REDUCE_MIN")));
    assert!(!is_kept_apart(&reduced("SUM")));
}

#[test]
fn a_part_of_a_split_is_not_read_within_its_kernel() {
    let gated = |op: &str, gate: &dyn Fn(&mut Sketch, [ValueId; 2]) -> [ValueId; 2]| {
        on_image(8, |sketch, x| {
            let parts = sketch.halves(x);
            let operands = gate(sketch, parts);
            sketch.op(op, &operands)
        })
    };
    let silu = |sketch: &mut Sketch, x: ValueId| {
        let gate = sketch.op("LOGISTIC", &[x]);
        sketch.op("MUL", &[x, gate])
    };
    assert!(is_kept_apart(&gated("MUL", &|sketch, [a, b]| [sketch.op("GELU", &[a]), b])));
    assert!(!is_kept_apart(&gated("MUL", &|sketch, [a, b]| [a, sketch.op("GELU", &[b])])));
    assert!(!is_kept_apart(&gated("MUL", &|sketch, [a, b]| [silu(sketch, a), b])));
    assert_eq!(["ADD", "MAXIMUM", "MUL"].map(|op| is_kept_apart(&gated(op, &|_, parts| parts))), [true, true, false]);
    assert_eq!(["SUB", "MUL"].map(|op| is_kept_apart(&gated(op, &|_, [a, b]| [b, a]))), [false, true]);
}

#[test]
fn a_single_element_gets_a_barrier_too() {
    let mut sketch = Sketch::default();
    let logits = sketch.input("logits", F32, &[1, 2]);
    let parts = sketch.halves(logits);
    let margin = sketch.op("SUB", &parts);
    assert!(is_kept_apart(&sketch.into_model(&[margin])));
}

#[test]
fn only_shifts_of_one_image_against_another_are_a_cost_volume() {
    let correlated = |starts: [[i64; 4]; 2], size: [i64; 4], is_fixed_early: bool| {
        on_image(8, |sketch, x| {
            let other = sketch.input("other", F32, &size.map(|length| length as usize));
            let early = is_fixed_early.then(|| sketch.op("TANH", &[other]));
            let windows = starts.map(|start| {
                let [start, size] = [start, size].map(|list| sketch.ints(&list));
                sketch.op("SLICE", &[x, start, size])
            });
            let fixed = early.unwrap_or_else(|| sketch.op("TANH", &[other]));
            let costs = windows.map(|window| {
                let product = sketch.op("MUL", &[fixed, window]);
                sketch.over_channels("SUM", product)
            });
            sketch.op_with("CONCATENATION", &costs, Attrs::new().with("axis", 3))[0]
        })
    };
    let shifts = [[0, 0, 1, 0], [0, 2, 0, 0]];
    assert!(!is_kept_apart(&correlated(shifts, [1, 4, 4, 8], true)));
    assert!(is_kept_apart(&correlated(shifts, [1, 4, 4, 8], false)));
    assert!(is_kept_apart(&correlated([[0; 4], [0, 0, 0, 4]], [1, 6, 6, 4], true)));
}

#[test]
fn a_layer_norm_keeps_its_outputs_and_does_not_crash() {
    let normalized = |is_one_pass: bool, gives_mean: bool| {
        let mut sketch = Sketch::default();
        let (x, epsilon) = (sketch.input("x", F32, &[1, 2, 3, 8]), sketch.constant(F32, &[], &[0.25]));
        let mean = sketch.over_channels("MEAN", x);
        let centred = sketch.op("SUB", &[x, mean]);
        let squares = sketch.op("SQUARE", &[if is_one_pass { x } else { centred }]);
        let mut variance = sketch.over_channels("MEAN", squares);
        if is_one_pass {
            let squared_mean = sketch.op("SQUARE", &[mean]);
            variance = sketch.op("SUB", &[variance, squared_mean]);
        }
        let guarded = sketch.op("ADD", &[variance, epsilon]);
        let factor = sketch.op("RSQRT", &[guarded]);
        let result = sketch.op("MUL", &[centred, factor]);
        sketch.into_model(&[result, mean][..1 + usize::from(gives_mean)])
    };
    assert!(is_kept_apart(&normalized(false, true)) && is_kept_apart(&normalized(true, false)));
    assert!(!is_kept_apart(&normalized(false, false)));
}

#[test]
fn a_mish_and_thin_convolutions_keep_their_outputs() {
    let with_inner = |gives_inner: bool, build: &dyn Fn(&mut Sketch, ValueId) -> [ValueId; 2]| {
        let mut sketch = Sketch::default();
        let x = sketch.input("x", F32, &[1, 4, 4, 4]);
        let outputs = build(&mut sketch, x);
        sketch.into_model(&outputs[..1 + usize::from(gives_inner)])
    };
    let mish = |sketch: &mut Sketch, x: ValueId| {
        let (power, one) = (sketch.op("EXP", &[x]), sketch.constant(F32, &[], &[1.0]));
        let raised = sketch.op("ADD", &[power, one]);
        let softplus = sketch.op("LOG", &[raised]);
        let gate = sketch.op("TANH", &[softplus]);
        [sketch.op("MUL", &[x, gate]), softplus]
    };
    let head = |sketch: &mut Sketch, x: ValueId| {
        let features = sketch.convolved(x, 4, "RELU");
        let (filter, bias) = (sketch.weights(&[4, 1, 1, 8]), sketch.weights(&[4]));
        [sketch.op_with("CONV_2D", &[features, filter, bias], window())[0], features]
    };
    assert!(is_kept_apart(&with_inner(true, &mish)) && is_kept_apart(&with_inner(true, &head)));
    assert!(!is_kept_apart(&with_inner(false, &mish)) && !is_kept_apart(&with_inner(false, &head)));
}

#[test]
fn two_slopes_stay_out_of_one_kernel() {
    let rectified = |is_leaky_last: bool| {
        on_image(4, |sketch, x| {
            let (features, slopes) = (sketch.convolved(x, 4, "NONE"), sketch.weights(&[1, 1, 8]));
            [!is_leaky_last, is_leaky_last].into_iter().fold(features, |y, is_leaky| match is_leaky {
                true => sketch.op_with("LEAKY_RELU", &[y], Attrs::new().with("alpha", 0.25))[0],
                false => sketch.op("PRELU", &[y, slopes]),
            })
        })
    };
    assert!(is_kept_apart(&rectified(true)) && !is_kept_apart(&rectified(false)));
}

#[test]
fn weights_in_float16_hide_no_fault() {
    let stem = |activation: &str| {
        on_image(1, |sketch, x| {
            let stored = sketch.constant(inseam_ir::DType::F16, &[8], &[0.5, 1.0, 2.0, 3.0, -1.0, 0.25, 4.0, 1.5]);
            let (level, offsets) = (sketch.op("TANH", &[x]), sketch.op_as("DEQUANTIZE", &[stored], F32));
            let widened = sketch.op(activation, &[level, offsets]);
            sketch.convolved(widened, 8, "NONE")
        })
    };
    assert!(is_kept_apart(&stem("MUL")) && !is_kept_apart(&stem("MAXIMUM")));
}

/// The product is accepted, but runs on the CPU, so that the sum leaves the partition.
#[test]
fn a_tensor_that_leaves_the_partition_is_an_output_to_the_device() {
    let excited = |op: &str| {
        on_image(4, |sketch, x| {
            let other = sketch.op("TANH", &[x]);
            let sum = sketch.op("ADD", &[x, other]);
            let mean = sketch.over_channels("MEAN", sum);
            let attrs = Attrs::new().with("radius", 1).with("bias", 1.0).with("alpha", 1.0).with("beta", 0.5);
            let gate = sketch.op_with(op, &[mean], if op == "LOGISTIC" { Attrs::new() } else { attrs })[0];
            sketch.op("MUL", &[sum, gate])
        })
    };
    let faults = |op: &str| {
        let fitted = inseam::fit(&excited(op), &on(GPU)).unwrap();
        assert_sound(&fitted.changes);
        [fitted.before, fitted.after].map(|placement| placement.miscomputed.len())
    };
    assert_eq!(["LOCAL_RESPONSE_NORMALIZATION", "LOGISTIC"].map(faults), [[1, 0], [0, 0]]);
}

#[test]
fn an_operand_that_is_packed_twice_is_copied() {
    let mut sketch = Sketch::default();
    let [a, b] = ["a", "b"].map(|name| sketch.input(name, F32, &[1]));
    let packed = sketch.op_with("PACK", &[a, b, a], Attrs::new().with("axis", 1).with("values_count", 3));
    let fitted = inseam::fit(&sketch.into_model(&packed), &on(GPU)).unwrap();
    assert_sound(&fitted.changes);
    assert!(fitted.before.load_failure.is_some() && fitted.after.is_whole(), "{fitted}");
}

#[test]
fn a_wrong_op_is_cured_although_a_comparison_reads_it() {
    let model = on_image(6, |sketch, x| {
        let (features, zero) = (sketch.convolved(x, 3, "NONE"), sketch.constant(F32, &[], &[0.0]));
        let is_positive = sketch.op("GREATER", &[features, zero]);
        sketch.op_as("CAST", &[is_positive], F32)
    });
    let fitted = inseam::fit(&model, &on(GPU)).unwrap();
    assert_sound(&fitted.changes);
    assert!(!fitted.before.miscomputed.is_empty() && fitted.after.is_whole(), "{fitted}");
}
