// RUN: XDSL_ROUNDTRIP

// CHECK-LABEL: @loops
func.func @loops(%from: i8, %to: i8, %x: f32, %c: i1) {
  // CHECK: %unsigned = scf.for unsigned %i = %from to %to step %to iter_args(%a = %x) -> (f32) : i8 {
  %unsigned = scf.for unsigned %i = %from to %to step %to iter_args(%a = %x) -> f32 : i8 {
    // CHECK: scf.yield %a : f32
    scf.yield %a : f32
  }
  // CHECK: %signed = scf.for %j = %from to %to step %to iter_args(%b = %x) -> (f32) : i8 {
  %signed = scf.for %j = %from to %to step %to iter_args(%b = %x) -> f32 : i8 {
    // CHECK: scf.yield %b : f32
    scf.yield %b : f32
  }
  // CHECK: %chosen = scf.if %c -> (f32) {
  %chosen = scf.if %c -> f32 {
    // CHECK: scf.yield %unsigned : f32
    scf.yield %unsigned : f32
  // CHECK: } else {
  } else {
    // CHECK: scf.yield %signed : f32
    scf.yield %signed : f32
  }
  func.return
}
