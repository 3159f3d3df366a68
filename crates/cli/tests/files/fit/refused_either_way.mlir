// inseam fit --target=litert-gpu --skip-rule=compute-stretch-in-float
// Grouped convolutions would be refused too, and need a later runtime.
func.func @main(%x: tensor<1x16x16x64x!quant.uniform<i16:f32, 0.5>>) -> tensor<1x16x16x64x!quant.uniform<i16:f32, 0.5>> {
  %filter = "tfl.pseudo_qconst"() {value = dense<2> : tensor<1x3x3x64xi8>} : () -> tensor<1x3x3x64x!quant.uniform<i8:f32, 0.5>>
  %bias = "tfl.no_value"() {value} : () -> none
  %y = "tfl.depthwise_conv_2d"(%x, %filter, %bias) {depth_multiplier = 1 : i32, dilation_h_factor = 1 : i32, dilation_w_factor = 1 : i32, padding = "SAME", stride_h = 1 : i32, stride_w = 1 : i32} : (tensor<1x16x16x64x!quant.uniform<i16:f32, 0.5>>, tensor<1x3x3x64x!quant.uniform<i8:f32, 0.5>>, none) -> tensor<1x16x16x64x!quant.uniform<i16:f32, 0.5>>
  %z = "tfl.depthwise_conv_2d"(%y, %filter, %bias) {depth_multiplier = 1 : i32, dilation_h_factor = 1 : i32, dilation_w_factor = 1 : i32, padding = "SAME", stride_h = 1 : i32, stride_w = 1 : i32} : (tensor<1x16x16x64x!quant.uniform<i16:f32, 0.5>>, tensor<1x3x3x64x!quant.uniform<i8:f32, 0.5>>, none) -> tensor<1x16x16x64x!quant.uniform<i16:f32, 0.5>>
  return %z : tensor<1x16x16x64x!quant.uniform<i16:f32, 0.5>>
}
