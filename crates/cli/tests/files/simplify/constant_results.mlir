// inseam simplify
// A side gives a constant as it is. LiteRT aborts if an op computes a side's result while the model loads.
func.func @main(%x: tensor<2xf32> loc("x"), %flag: tensor<i1> loc("flag")) -> tensor<2xf32> {
  %y = "tfl.if"(%flag) ({
    %one = arith.constant dense<1.0> : tensor<1xf32>
    %a = "tfl.neg"(%one) : (tensor<1xf32>) -> tensor<1xf32>
    %b = "tfl.concatenation"(%a, %one) {axis = 0 : i32, fused_activation_function = "NONE"} : (tensor<1xf32>, tensor<1xf32>) -> tensor<2xf32>
    "tfl.yield"(%b) : (tensor<2xf32>) -> ()
  }, {
    %c = "tfl.neg"(%x) : (tensor<2xf32>) -> tensor<2xf32>
    "tfl.yield"(%c) : (tensor<2xf32>) -> ()
  }) : (tensor<i1>) -> tensor<2xf32>
  return %y : tensor<2xf32>
}
