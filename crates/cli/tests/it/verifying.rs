use inseam_ir::GraphId;

use crate::desk::{Desk, affine};

#[test]
fn a_model_is_identical_to_itself() {
    assert_eq!(Desk::new().output("verify model.tflite model.tflite --exact", 0), "Identical outputs in 3 calls\n");
}

#[test]
fn a_difference_is_traced_to_its_first_tensor() {
    let desk = Desk::new();
    desk.put_model("off.tflite", &affine(2.02));
    let text = desk.output("verify model.tflite off.tflite", 1);
    assert!(text.starts_with("Not the same: output `sum` differs in call 1"), "{text}");
    assert!(text.ends_with("is `scaled`, from MUL #0, in call 1: 1.0e-2 of the peak\n"), "{text}");
    let json = desk.json("verify model.tflite off.tflite", 1);
    assert!(json["same"] == false && json["first_difference"]["tensor"] == "scaled");
    assert!(desk.output("verify model.tflite off.tflite --tolerance 0.05", 0).starts_with("Same outputs"));
}

#[test]
fn a_changed_interface_is_a_difference() {
    let (desk, mut renamed) = (Desk::new(), affine(2.0));
    let output = renamed.main().outputs()[0];
    renamed[GraphId::MAIN].value_mut(output).name = "total".into();
    desk.put_model("renamed.tflite", &renamed);
    let expected = "Not the same: the interface differs: output 0 is `total`, not `sum`\n";
    assert_eq!(desk.output("verify model.tflite renamed.tflite", 1), expected);
}

#[test]
fn a_pinned_model_is_compared_at_its_shapes_and_that_is_said() {
    let (desk, mut pinned) = (Desk::new(), affine(2.0));
    let input = pinned.main().inputs()[0];
    pinned[GraphId::MAIN].value_mut(input).ty = pinned.main()[input].ty.with_dims([4, 3]);
    desk.put_model("pinned.tflite", &pinned);
    let text = desk.output("verify model.tflite pinned.tflite", 0);
    assert!(text.ends_with("in the first model, but only [4, 3] in the second\n"), "{text}");
}

#[test]
fn a_weak_check_is_called_weak() {
    let desk = Desk::new();
    desk.put_model("nan.tflite", &affine(f64::NAN));
    assert!(desk.output("verify nan.tflite nan.tflite", 0).contains("output `sum` held only NaN or infinity"));
    assert!(desk.output("verify model.tflite nan.tflite", 1).contains("NaN where"));
}
