// RUN: xdsl-opt %s -f mlir-legacy | filecheck %s

// CHECK-LABEL: func.func private @elements
// CHECK-NEXT: %[[I:.*]] = arith.index_cast %i : i32 to index
// CHECK-NEXT: %e = vector.extract %v[%[[I]]] : f32 from vector<5xf32>
// CHECK-NEXT: %w = vector.insert %e, %v{{ ?}}[%j] : f32 into vector<5xf32>
// CHECK-NEXT: %s = vector.broadcast %e : f32 to vector<2x[4]xf32>
// CHECK-NEXT: %row = vector.extract %s[1] : vector<[4]xf32> from vector<2x[4]xf32>
// CHECK-NEXT: %one = vector.extract %w[3] : f32 from vector<5xf32>
// CHECK-NEXT: %new = vector.extract %w[3] : f32 from vector<5xf32>
// CHECK-NEXT: %max = arith.maximumf %e, %one : f32
// CHECK-NEXT: %min = arith.minimumf %e, %one : f32
// CHECK-NEXT: %sum = arith.addf %max, %min {note = "func @f; x = maxf %a"} : f32
func private @elements(%v: vector<5xf32>, %i: i32, %j: index) {
  %e = vector.extractelement %v[%i : i32] : vector<5xf32>
  %w = vector.insertelement %e, %v[%j : index] : vector<5xf32>
  %s = vector.splat %e : vector<2x[4]xf32>
  %row = vector.extract %s[1] : vector<2x[4]xf32>
  %one = vector.extract %w[3] : vector<5xf32>
  %new = vector.extract %w[3] : f32 from vector<5xf32>
  %max = maxf %e, %one : f32
  %min = arith.minf %e, %one : f32
  %sum = addf %max, %min {note = "func @f; x = maxf %a"} : f32
  return
}

// CHECK-LABEL: func.func @kinds
// CHECK-NEXT: vector.outerproduct %a, %a, %c {kind = #vector.kind<maximumf>}
// CHECK-NEXT: vector.multi_reduction <mul>, %c, %a [0]
// CHECK-NEXT: vector.reduction <add>, %a :
// CHECK-NEXT: gpu.subgroup_mma_elementwise maxf %m, %m
// CHECK-NEXT: gpu.subgroup_mma_elementwise minf %m, %m
// CHECK-NEXT: spirv.GL.Fma %a, %a, %a : vector<2xf32>
// CHECK-NEXT: spirv.Return
!matrix = !gpu.mma_matrix<16x16xf16, "COp">
builtin.func @kinds(%a: vector<2xf32>, %c: vector<2x2xf32>, %m: !matrix) {
  %0 = vector.outerproduct %a, %a, %c {kind = maxf} : vector<2xf32>, vector<2xf32>
  %1 = vector.multi_reduction mul, %c, %a [0] : vector<2x2xf32> to vector<2xf32>
  %2 = vector.reduction "add", %a : vector<2xf32> into f32
  %3 = gpu.subgroup_mma_elementwise %m, %m {operation = "MAXF"} : (!matrix, !matrix) -> !matrix
  %4 = gpu.subgroup_mma_elementwise minf %m, %m : (!matrix, !matrix) -> !matrix
  %5 = spv.GLSL.Fma %a, %a, %a : vector<2xf32>
  spv.Return
}
