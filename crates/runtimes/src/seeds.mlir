// Models for what `probe` cannot generate from the table of ops: sparse weights, and options that are raw bytes.

func.func @main(%x: tensor<1x4x4x2xf32>) -> tensor<1x4x4x2xf32> {
  %sparse = "tfl.pseudo_sparse_const"() <{compressed_data = dense<[0.5, 0.25]> : tensor<2xf32>, s_param = #tfl.sparsity_parameter<traversal_order = [0, 1, 2, 3], block_map = [], dim_metadata = <format = DENSE, dense_size = 2, segments = [], indices = []>, <format = DENSE, dense_size = 1, segments = [], indices = []>, <format = DENSE, dense_size = 1, segments = [], indices = []>, <format = SPARSE_CSR, dense_size = 0, segments = [0, 1, 2], indices = [1, 0]>>, value = dense<0.0> : tensor<2x1x1x2xf32>}> : () -> tensor<2x1x1x2xf32>
  %bias = arith.constant dense<0.5> : tensor<2xf32>
  %filter = "tfl.densify"(%sparse) : (tensor<2x1x1x2xf32>) -> tensor<2x1x1x2xf32>
  %y = "tfl.conv_2d"(%x, %filter, %bias) {dilation_h_factor = 1 : i32, dilation_w_factor = 1 : i32, fused_activation_function = "NONE", padding = "SAME", stride_h = 1 : i32, stride_w = 1 : i32} : (tensor<1x4x4x2xf32>, tensor<2x1x1x2xf32>, tensor<2xf32>) -> tensor<1x4x4x2xf32>
  return %y : tensor<1x4x4x2xf32>
}

// -----

func.func @main(%x: tensor<1x4x4x2xf32>) -> tensor<1x4x4x2xf32> {
  %sparse = "tfl.pseudo_sparse_const"() <{compressed_data = dense<[0.5, 0.25]> : tensor<2xf16>, s_param = #tfl.sparsity_parameter<traversal_order = [0, 1, 2, 3], block_map = [], dim_metadata = <format = DENSE, dense_size = 2, segments = [], indices = []>, <format = DENSE, dense_size = 1, segments = [], indices = []>, <format = DENSE, dense_size = 1, segments = [], indices = []>, <format = SPARSE_CSR, dense_size = 0, segments = [0, 1, 2], indices = [1, 0]>>, value = dense<0.0> : tensor<2x1x1x2xf16>}> : () -> tensor<2x1x1x2xf16>
  %bias = arith.constant dense<0.5> : tensor<2xf32>
  %dense = "tfl.densify"(%sparse) : (tensor<2x1x1x2xf16>) -> tensor<2x1x1x2xf16>
  %filter = "tfl.dequantize"(%dense) : (tensor<2x1x1x2xf16>) -> tensor<2x1x1x2xf32>
  %y = "tfl.conv_2d"(%x, %filter, %bias) {dilation_h_factor = 1 : i32, dilation_w_factor = 1 : i32, fused_activation_function = "NONE", padding = "SAME", stride_h = 1 : i32, stride_w = 1 : i32} : (tensor<1x4x4x2xf32>, tensor<2x1x1x2xf32>, tensor<2xf32>) -> tensor<1x4x4x2xf32>
  return %y : tensor<1x4x4x2xf32>
}

// -----

func.func @main(%x: tensor<1x4x4x4xf32>) -> tensor<1x8x8x2xf32> {
  %filter = arith.constant dense<0.25> : tensor<2x2x2x4xf32>
  %bias = arith.constant dense<0.5> : tensor<2xf32>
  %y = "tfl.custom"(%x, %filter, %bias) {custom_code = "Convolution2DTransposeBias", custom_option = #tfl<const_bytes : "0x010000000200000002000000">} : (tensor<1x4x4x4xf32>, tensor<2x2x2x4xf32>, tensor<2xf32>) -> tensor<1x8x8x2xf32>
  return %y : tensor<1x8x8x2xf32>
}
