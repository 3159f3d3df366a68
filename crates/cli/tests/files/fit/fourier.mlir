// inseam fit --target=litert-gpu --range=frames=-1:1
// A Fourier transform becomes a product.
func.func @main(%frames: tensor<3x1x4xf32> loc("frames")) -> tensor<3x1x3xf32> {
  %lengths = arith.constant dense<[1, 4]> : tensor<2xi32>
  %spectrum = "tfl.rfft2d"(%frames, %lengths) : (tensor<3x1x4xf32>, tensor<2xi32>) -> tensor<3x1x3xcomplex<f32>>
  %y = "tfl.complex_abs"(%spectrum) : (tensor<3x1x3xcomplex<f32>>) -> tensor<3x1x3xf32>
  return %y : tensor<3x1x3xf32>
}
