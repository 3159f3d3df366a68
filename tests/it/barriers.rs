//! Ops that the GPU gets wrong only beside certain others. Each faulty form here was seen to be wrong on the device.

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
    assert!(fitted.after.miscomputed.is_empty() && fitted.after.cpu_ops == 0, "{fitted}");
    assert_eq!(ops(&inseam::fit(&fitted.model, &options).unwrap().model), ops(&fitted.model));
    let has_barrier = fitted.changes.rewrites.iter().any(|rewrite| rewrite.name == "keep-apart");
    assert_eq!(has_barrier, !fitted.before.miscomputed.is_empty(), "{fitted}");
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
