//! What a target file says about folding.

use crate::desk::Desk;

const CONSTANT_OUTPUT: &str = r#"func.func @main(%x: tensor<2xf32>) -> (tensor<2xf32>, tensor<2xf32>) {
  %narrow = "tfl.pseudo_const"() {value = dense<[1.5, 2.0]> : tensor<2xf16>} : () -> tensor<2xf16>
  %wide = "tfl.dequantize"(%narrow) : (tensor<2xf16>) -> tensor<2xf32>
  %y = "tfl.abs"(%x) : (tensor<2xf32>) -> tensor<2xf32>
  return %y, %wide : tensor<2xf32>, tensor<2xf32>
}"#;

#[test]
fn a_constant_output_is_widened_unless_the_target_needs_no_such_care() {
    let desk = Desk::new();
    desk.put("in.mlir", CONSTANT_OUTPUT);
    desk.put("lenient.toml", "format = 1\nextends = 'xnnpack'\nwiden_constant_outputs = false");
    let stays_narrow = |command: &str| {
        desk.command(&format!("{command} in.mlir -o out.mlir")).assert().success();
        desk.text("out.mlir").contains("tfl.dequantize")
    };
    assert_eq!(
        ["simplify", "fit --target=xnnpack", "fit --target=lenient.toml"].map(stays_narrow),
        [false, false, true]
    );
    // More than any other fold may add.
    desk.put("in.mlir", CONSTANT_OUTPUT.replace("[1.5, 2.0]", "1.5").replace("<2x", "<9000x"));
    assert!(!stays_narrow("fit --target=xnnpack"));
}
