//! Nudged floats give the very bytes of the integer kernels.

use super::*;

const FUNCTION: &str = "function_in_nudged_floats";
const AVERAGE: &str = "average_in_nudged_floats";

/// With the scales that calibration gives for operands from `low` to `high`.
fn hard_swish(low: f64, high: f64) -> Sample {
    let grid = |low: f64, high: f64| {
        let scale = f64::from(((high - low) / 255.0) as f32);
        q8(scale, -128 - (low / scale).round() as i64)
    };
    un(Unary::HardSwish, arg(grid(low, high), &[256], -128.0, 127.0)).giving(grid(-0.375, high))
}

fn average(element: Element, size: i64, padding: i64) -> Sample {
    let (low, high) = element.dtype.bounds().unwrap();
    let window = vec![WindowAxis { size, stride: 1, dilation: 1, before: padding, after: padding }; 2];
    let operand = arg(element, &[1, 12, 12, 256], low as f64, high as f64);
    sample(Op::Pool { kind: Pooling::Average { count_padding: false }, window }, [operand])
}

pub(super) fn samples() -> Vec<Sample> {
    vec![hard_swish(-9.0, 7.0), average(q8(0.1, 5), 2, 0)]
}

/// Whether the expansion gives the op's own results. `None` if it declines.
fn is_faithful(name: &str, sample: &Sample, input: &Tensor) -> Option<bool> {
    let (isolated, inputs) = (sample.isolated(), std::slice::from_ref(input));
    let (program, _) = isolated.expanded(named(name), 0).ok()?;
    Some(evaluate(&program, inputs).unwrap() == evaluate(&isolated.unchanged().unwrap(), inputs).unwrap())
}

#[test]
fn most_hard_swishes_that_plain_floats_miss_become_exact() {
    let (mut rng, mut missed, mut cured) = (fastrand::Rng::with_seed(0), 0, 0);
    for _ in 0..100 {
        let sample = hard_swish(-3.0 - 20.0 * rng.f64(), 3.0 + 20.0 * rng.f64());
        let every = Tensor::from_ints(sample.args[0].0.element.clone(), vec![256], &Vec::from_iter(-128..128));
        let [plain, nudged] = ["in_float", FUNCTION].map(|name| is_faithful(name, &sample, &every));
        assert_ne!(nudged, Some(false));
        assert!(plain == Some(false) || nudged.is_none(), "plain floats need no nudge");
        missed += usize::from(plain == Some(false));
        cured += usize::from(nudged.is_some());
    }
    assert!(missed > 50 && 10 * cured > 8 * missed, "{cured} of {missed}");
}

#[test]
fn averages_are_exact_at_the_ties_around_every_byte() {
    let mut rng = fastrand::Rng::with_seed(0);
    for (size, padding) in [(2, 0), (3, 1), (3, 0), (7, 0), (11, 0)] {
        for (dtype, zero_point) in [(I8, -128), (I8, 3), (I8, 127), (U8, 0), (U8, 131)] {
            let element = Element::quantized(dtype, f64::from(0.01 + rng.f32()), zero_point);
            let (low, high) = dtype.bounds().unwrap();
            let near = Vec::from_iter((0..144 * 256).map(|at| (low + at % 256 + rng.i64(0..2)).min(high)));
            let sample = average(element.clone(), size, padding);
            let near = Tensor::from_ints(element, vec![1, 12, 12, 256], &near);
            for input in [&near, &draw(&mut rng, &sample.args[0])] {
                assert_eq!(is_faithful(AVERAGE, &sample, input), Some(true), "{size} {padding} {dtype} {zero_point}");
            }
            assert_eq!(is_faithful("in_float", &sample, &near), Some(size % 2 == 1 && padding == 0));
        }
    }
}

#[test]
fn no_nudge_is_offered_that_float_errors_could_undo() {
    assert!(!average(q8(0.1, 0), 4, 0).fires(AVERAGE) && !average(q8(0.1, 0), 5, 2).fires(AVERAGE));
    assert!(!average(Element::quantized(U8, 0.1, 0), 12, 0).fires(AVERAGE));
    assert!(!average(q8(0.1, 0), 2, 0).giving(q8(0.2, 0)).fires(AVERAGE));
    for (name, sample) in [(AVERAGE, average(q8(0.1, 0), 2, 0)), (FUNCTION, hard_swish(-9.0, 7.0))] {
        let mut in_float16 = sample.isolated();
        in_float16.limits.is_single_precision = false;
        assert!(sample.fires(name) && in_float16.expanded(named(name), 0).is_err(), "{name}");
    }
}
