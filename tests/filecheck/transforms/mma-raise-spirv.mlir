// RUN: xdsl-opt %s -p mma-raise-spirv | filecheck %s

// CHECK-LABEL: @values
// CHECK-NEXT: %[[W:.*]] = arith.extsi %v : vector<2xi8> to vector<2xi32>
// CHECK-NEXT: %[[X:.*]] = vector.extract %[[W]][1] : i32 from vector<2xi32>
// CHECK-NEXT: %[[Y:.*]] = arith.maxui %[[X]], %n : i32
// CHECK-NEXT: %[[Z:.*]] = arith.index_cast %[[Y]] : i32 to index
// CHECK-NEXT: vector.from_elements %[[Z]] : vector<1xindex>
func.func @values(%v: vector<2xi8>, %n: i32) -> vector<1xindex> {
  %w = builtin.unrealized_conversion_cast %v : vector<2xi8> to vector<2xi32>
  %x = spirv.CompositeExtract %w[1 : i32] : vector<2xi32>
  %y = spirv.GL.UMax %x, %n : i32
  %z = builtin.unrealized_conversion_cast %y : i32 to vector<1xindex>
  return %z : vector<1xindex>
}

// CHECK-LABEL: @unchanged
// CHECK-NEXT: spirv.Constant
// CHECK-NEXT: spirv.AccessChain
// CHECK-NEXT: spirv.Load
// CHECK-NEXT: builtin.unrealized_conversion_cast
// CHECK-NEXT: return
func.func @unchanged(%s: !spirv.ptr<!spirv.struct<(f32)>, Workgroup>) -> i32 {
  %zero = spirv.Constant 0 : i32
  %p = spirv.AccessChain %s[%zero] : !spirv.ptr<!spirv.struct<(f32)>, Workgroup>, i32 -> !spirv.ptr<f32, Workgroup>
  %x = spirv.Load "Workgroup" %p : f32
  %y = builtin.unrealized_conversion_cast %x : f32 to i32
  return %y : i32
}

// CHECK-LABEL: spirv.module
// CHECK: spirv.FAdd
spirv.module Logical GLSL450 {
  spirv.func @twice(%x: f32) -> f32 "None" {
    %y = spirv.FAdd %x, %x : f32
    spirv.ReturnValue %y : f32
  }
}
