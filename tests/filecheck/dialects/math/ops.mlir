// RUN: XDSL_ROUNDTRIP

// CHECK-LABEL: @added
func.func @added(%x: f32, %v: vector<3xf16>) {
  // CHECK: %erfc = math.erfc %v : vector<3xf16>
  %erfc = math.erfc %v : vector<3xf16>
  // CHECK: %sin, %cos = math.sincos %x fastmath<afn> : f32
  %sin, %cos = math.sincos %x fastmath<afn> : f32
  // CHECK: %clamped = math.clampf %v to [%v, %v] : vector<3xf16>
  %clamped = math.clampf %v to [%v, %v] : vector<3xf16>
  // CHECK: %nan = math.isnan %v {fastmath = #arith.fastmath<nsz>} : vector<3xf16>
  %nan = math.isnan %v {fastmath = #arith.fastmath<nsz>} : vector<3xf16>
  // CHECK: %inf = math.isinf %x : f32
  %inf = math.isinf %x : f32
  // CHECK: %finite = math.isfinite %x : f32
  %finite = math.isfinite %x : f32
  // CHECK: %normal = math.isnormal %v : vector<3xf16>
  %normal = math.isnormal %v : vector<3xf16>
  func.return
}
