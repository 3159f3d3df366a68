use inseam_ir::DType::F32;
use inseam_ir::{Attrs, Tensor, TensorType};
use inseam_probe::{Calibration, Machine, describe};
use inseam_tflite::Tflite;

use crate::fake::{Fake, Operand, constant, cost, input, model, names, strides, target};

const TABLES: &str = r#"
    [[accept]]
    ops = ["TANH", "ADD", "CONV_2D", "TRANSPOSE"]
    types = ["float32"]"#;

const COSTS: &str = r#"
    launch = 40
    transfer = 2
    transfer_bytes_per_us = 80000
    device = [{ overhead = 1.5, macs_per_us = 20000, arithmetic_per_us = 4000, bytes_per_us = 50000 }]
    host = [{ overhead = 0.3, macs_per_us = 3000, arithmetic_per_us = 500, bytes_per_us = 9000 }]
    formula = [
      { ops = ["CONV_2D"], device = "2 + work.matrices * work.rows * ceil(work.columns / 16) * work.taps * work.depth / 900" },
      { ops = ["ADD"], when = "work.runs > 1", host = "host * 6" },
      { ops = ["TRANSPOSE"], device = "device + work.runs / 100" },
    ]"#;

#[test]
fn hidden_costs_are_recovered_from_noisy_timings() {
    let (truth, ops) = (target(&Tflite, TABLES, COSTS), names("TANH ADD CONV_2D TRANSPOSE"));
    let (guess, mut runtime) = (target(&Tflite, TABLES, ""), Fake::new(&Tflite, &truth));
    let calibration = Calibration::measure(&Tflite, &mut runtime, Machine::SeparateMemory, &guess, &ops, &[]).unwrap();
    let fitted = target(&Tflite, TABLES, &calibration.toml);
    let is_near = |a: f64, b: f64| (a / b - 1.0).abs() < 0.1;
    assert!(is_near(fitted.launch_cost(), 40.0), "{}", calibration.toml);
    assert!(is_near(fitted.transfer_cost(&TensorType::new(F32, [100_000usize])), 7.0), "{}", calibration.toml);

    let x = || input(F32, &[1, 30, 20, 10]);
    let transposed = |order| [x(), Operand::Constant(Tensor::int32s(order))];
    let convolution = |out| [x(), constant(F32, &[out, 3, 3, 10]), constant(F32, &[out])];
    for graph in [
        model(&Tflite, "TANH", Attrs::new(), &[input(F32, &[5])], &[]),
        model(&Tflite, "TANH", Attrs::new(), &[x()], &[]),
        model(&Tflite, "ADD", Attrs::new(), &[x(), x()], &[]),
        model(&Tflite, "ADD", Attrs::new(), &[x(), constant(F32, &[10])], &[]),
        model(&Tflite, "TRANSPOSE", Attrs::new(), &transposed(&[0, 2, 1, 3]), &[]),
        model(&Tflite, "TRANSPOSE", Attrs::new(), &transposed(&[0, 3, 1, 2]), &[]),
        model(&Tflite, "CONV_2D", strides(1), &convolution(3), &[]),
        model(&Tflite, "CONV_2D", strides(2), &convolution(33), &[]),
    ] {
        let [expected, found] = [&truth, &fitted].map(|target| cost(&Tflite, target, &graph));
        let model = describe(&Tflite, &graph);
        assert!(is_near(found.device, expected.device), "{model}: {found:?}, not {expected:?}");
        assert!(is_near(found.host, expected.host), "{model}: {found:?}, not {expected:?}");
    }
    let untimed = model(&Tflite, "SIN", Attrs::new(), &[x()], &[]);
    assert_eq!(cost(&Tflite, &fitted, &untimed), cost(&Tflite, &guess, &untimed));
}
