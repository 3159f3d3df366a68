// inseam fit --target=litert-gpu
// A form that the device accepts and gets wrong is rewritten.
func.func @main(%x: tensor<1x2x6x4xf32>) -> tensor<1x2x6x4xf32> {
  %axis = arith.constant dense<2> : tensor<i32>
  %y = "tfl.cumsum"(%x, %axis) {exclusive = true} : (tensor<1x2x6x4xf32>, tensor<i32>) -> tensor<1x2x6x4xf32>
  return %y : tensor<1x2x6x4xf32>
}

// -----

// A fault that needs a neighbour is cured by a barrier between.
func.func @main(%x: tensor<1x3x5xf32>) -> tensor<1x3xf32> {
  %axes = arith.constant dense<2> : tensor<1xi32>
  %logs = "tfl.log"(%x) : (tensor<1x3x5xf32>) -> tensor<1x3x5xf32>
  %y = "tfl.sum"(%logs, %axes) {keep_dims = false} : (tensor<1x3x5xf32>, tensor<1xi32>) -> tensor<1x3xf32>
  return %y : tensor<1x3xf32>
}
