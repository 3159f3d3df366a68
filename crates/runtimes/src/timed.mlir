// Fused and custom ops, which `calibrate` cannot generate. It times each with several numbers for the names with a $.

!x = tensor<1x$stepsx$depthxf32>
!y = tensor<1x$stepsx$cellsxf32>
!w = tensor<$cellsx$depthxf32>
!r = tensor<$cellsx$cellsxf32>
!b = tensor<$cellsxf32>
!h = tensor<1x$cellsxf32>
func.func @main(%x: !x) -> !y {
  %w = arith.constant dense<0.01> : !w
  %r = arith.constant dense<0.01> : !r
  %b = arith.constant dense<0.5> : !b
  %h = "tfl.pseudo_const"() <{value = dense<0.0> : !h}> {tfl.is_variable = true} : () -> !h
  %c = "tfl.pseudo_const"() <{value = dense<0.0> : !h}> {tfl.is_variable = true} : () -> !h
  %n = "tfl.no_value"() <{value}> : () -> none
  %y = "tfl.unidirectional_sequence_lstm"(%x, %w, %w, %w, %w, %r, %r, %r, %r, %n, %n, %n, %b, %b, %b, %b, %n, %n, %h, %c, %n, %n, %n, %n)
    <{cell_clip = 10.0 : f32, fused_activation_function = "TANH", proj_clip = 0.0 : f32, time_major = false}>
    : (!x, !w, !w, !w, !w, !r, !r, !r, !r, none, none, none, !b, !b, !b, !b, none, none, !h, !h, none, none, none, none) -> !y
  return %y : !y
}

// -----

!q = !quant.uniform<i8:f32, 0.0078125>
!x = tensor<1x$stepsx$depthx!q>
!y = tensor<1x$stepsx$cellsx!q>
!w = tensor<$cellsx$depthx!q>
!r = tensor<$cellsx$cellsx!q>
!b = tensor<$cellsx!quant.uniform<i32:f32, 0.00006103515625>>
!h = tensor<1x$cellsx!q>
!c = tensor<1x$cellsx!quant.uniform<i16:f32, 0.000244140625>>
!u = tensor<0xf32>
func.func @main(%x: !x) -> !y {
  %w = "tfl.pseudo_qconst"() <{qtype = !w, value = dense<1> : tensor<$cellsx$depthxi8>}> : () -> !w
  %r = "tfl.pseudo_qconst"() <{qtype = !r, value = dense<1> : tensor<$cellsx$cellsxi8>}> : () -> !r
  %b = "tfl.pseudo_qconst"() <{qtype = !b, value = dense<99> : tensor<$cellsxi32>}> : () -> !b
  %h = "tfl.pseudo_qconst"() <{qtype = !h, value = dense<0> : tensor<1x$cellsxi8>}> {tfl.is_variable = true} : () -> !h
  %c = "tfl.pseudo_qconst"() <{qtype = !c, value = dense<0> : tensor<1x$cellsxi16>}> {tfl.is_variable = true} : () -> !c
  %n = "tfl.no_value"() <{value}> : () -> none
  %y = "tfl.unidirectional_sequence_lstm"(%x, %w, %w, %w, %w, %r, %r, %r, %r, %n, %n, %n, %b, %b, %b, %b, %n, %n, %h, %c, %n, %n, %n, %n)
    <{cell_clip = 10.0 : f32, fused_activation_function = "TANH", proj_clip = 0.0 : f32, time_major = false,
      input_to_input_intermediate = !u, input_to_forget_intermediate = !u, input_to_cell_intermediate = !u,
      input_to_output_intermediate = !u, effective_hidden_scale_intermediate = tensor<0x!q>}>
    : (!x, !w, !w, !w, !w, !r, !r, !r, !r, none, none, none, !b, !b, !b, !b, none, none, !h, !c, none, none, none, none) -> !y
  return %y : !y
}

// -----

!x = tensor<1x$stepsx32x$depthxf32>
!y = tensor<1x$twicex64x$cellsxf32>
!w = tensor<$cellsx2x2x$depthxf32>
!b = tensor<$cellsxf32>
func.func @main(%x: !x) -> !y {
  %w = arith.constant dense<0.01> : !w
  %b = arith.constant dense<0.5> : !b
  %y = "tfl.custom"(%x, %w, %b)
    {custom_code = "Convolution2DTransposeBias", custom_option = #tfl<const_bytes : "0x010000000200000002000000">} : (!x, !w, !b) -> !y
  return %y : !y
}
