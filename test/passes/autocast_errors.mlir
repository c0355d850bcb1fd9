// RUN: qopt-opt %s --qopt-resolve-autocast --split-input-file --verify-diagnostics

func.func @f() {
  // expected-error @+1 {{enters a region that is never left}}
  "qopt.autocast_enter"() : () -> ()
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{leaves a region that was never entered}}
  "qopt.autocast_exit"() : () -> ()
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{no recipe is named 'fp9'}}
  "qopt.autocast_enter"() {recipe = "fp9"} : () -> ()
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{has a recipe with state}}
  "qopt.autocast_enter"() {recipe = "delayed"} : () -> ()
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{the role 'bias'}}
  "qopt.autocast_enter"() {recipe = {bias = {}}} : () -> ()
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{whose 'input' needs the field 'format'}}
  "qopt.autocast_enter"() {recipe = {input = {}}} : () -> ()
  return
}

// -----

func.func @f() {
  // expected-error @+1 {{weight: a quantizer needs a block}}
  "qopt.autocast_enter"() {recipe = {weight = {format = "i8"}}} : () -> ()
  return
}

// -----

func.func @f(%x: tensor<f32>) {
  // expected-error @+1 {{takes its step as one i64}}
  "qopt.autocast_enter"(%x) : (tensor<f32>) -> ()
  return
}

// -----

func.func @f(%x: tensor<4x4xf32>) {
  // expected-error @+1 {{has a 'gemm' that is not}}
  %0 = "qopt.matmul"(%x, %x) {gemm = "back"} : (tensor<4x4xf32>, tensor<4x4xf32>) -> tensor<4x4xf32>
  return
}

// -----

func.func @f(%c: i1) {
  scf.if %c {
  // expected-error @+1 {{must be directly in the body of a function}}
  "qopt.autocast_enter"() : () -> ()
  }
  return
}

// -----

module attributes {qopt.follows_autocast = ["block", "block"]} {
  // expected-error @+1 {{follows the same recipe twice}}
  func.func @f() {
    return
  }
}

// -----

module attributes {qopt.follows_autocast = "block"} {
  // expected-error @+1 {{needs an array of recipes}}
  func.func @f() {
    return
  }
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{cannot have the field 'hadamard'}}
  %0 = "qopt.scale"(%x) {quantizer = {format = "e4m3", block = array<i64: 0>, rule = "amax", hadamard = true}}
      : (tensor<4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{field 'seed' must be an integer}}
  %0 = "qopt.scale"(%x) {quantizer = {format = "e4m3", block = array<i64: 0>, rule = "amax", seed = "x"}}
      : (tensor<4xf32>) -> tensor<1xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf64>) {
  // expected-error @+1 {{computes in f32, which cannot hold its source}}
  %0 = "qopt.scale"(%x) {quantizer = {format = "e4m3", block = array<i64: 0>, rule = "encode"}}
      : (tensor<4xf64>) -> tensor<1xf32>
  return
}

// -----

func.func @f(%x: tensor<4xf32>) {
  // expected-error @+1 {{needs a tensor scale as an f32 scalar}}
  %0 = "qopt.scale"(%x) {quantizer = {format = "e4m3", block = array<i64: 0>, rule = "two_level"}}
      : (tensor<4xf32>) -> tensor<1xf32>
  return
}
