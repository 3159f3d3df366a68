// inseam fit --target=litert-gpu --range=ids=0:1e6
// inseam fit --target=litert-gpu --range=ids=0:1e7
// Integers are narrowed only within a proven range.
func.func @main(%ids: tensor<1x4xi32> loc("ids")) -> tensor<1x4xf32> {
  %factor = arith.constant dense<1000> : tensor<i64>
  %wide = "tfl.cast"(%ids) : (tensor<1x4xi32>) -> tensor<1x4xi64>
  %scaled = "tfl.mul"(%wide, %factor) {fused_activation_function = "NONE"} : (tensor<1x4xi64>, tensor<i64>) -> tensor<1x4xi64>
  %limit = arith.constant dense<5000> : tensor<i64>
  %least = "tfl.minimum"(%scaled, %limit) : (tensor<1x4xi64>, tensor<i64>) -> tensor<1x4xi64>
  %y = "tfl.cast"(%least) : (tensor<1x4xi64>) -> tensor<1x4xf32>
  return %y : tensor<1x4xf32>
}
