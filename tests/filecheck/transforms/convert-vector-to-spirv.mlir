// RUN: xdsl-opt %s --split-input-file -p convert-vector-to-spirv | filecheck %s

// CHECK-LABEL: @moves
// CHECK-NEXT: %[[B:.*]] = spirv.CompositeConstruct %s, %s, %s : (f32, f32, f32) -> vector<3xf32>
// CHECK-NEXT: %[[I:.*]] = spirv.CompositeInsert %s, %v[1 : i32]
// CHECK-NEXT: %[[F:.*]] = spirv.GL.Fma %[[B]], %[[I]], %v : vector<3xf32>
// CHECK-NEXT: %[[S:.*]] = spirv.VectorShuffle [5 : i32, 0 : i32] %[[F]], %v
// CHECK: %[[AT:.*]] = spirv.BitwiseAnd
// CHECK-NEXT: spirv.VectorExtractDynamic %[[S]][%[[AT]]]
func.func @moves(%s: f32, %v: vector<3xf32>, %i: index) -> f32 {
  %b = vector.broadcast %s : f32 to vector<3xf32>
  %w = vector.insert %s, %v[1] : f32 into vector<3xf32>
  %f = vector.fma %b, %w, %v : vector<3xf32>
  %p = vector.shuffle %f, %v [5, 0] : vector<3xf32>, vector<3xf32>
  %e = vector.extract %p[%i] : f32 from vector<2xf32>
  return %e : f32
}

// CHECK-LABEL: @nan_is_kept
// CHECK-NOT: FMax
// CHECK: spirv.IsNan
func.func @nan_is_kept(%v: vector<2xf32>) -> f32 {
  %r = vector.reduction <maximumf>, %v : vector<2xf32> into f32
  return %r : f32
}

// CHECK-LABEL: @nan_is_ruled_out
// CHECK-NOT: IsNan
// CHECK: spirv.GL.FMax
func.func @nan_is_ruled_out(%v: vector<2xf32>) -> f32 {
  %r = vector.reduction <maxnumf>, %v fastmath<nnan> : vector<2xf32> into f32
  return %r : f32
}

// CHECK-LABEL: @unchanged
// CHECK-NEXT: vector.fma
// CHECK-NEXT: vector.fma
// CHECK-NEXT: vector.fma
// CHECK-NEXT: vector.bitcast
// CHECK-NEXT: vector.mask %m { vector.reduction
// CHECK-NEXT: vector.load
// CHECK-NEXT: return
func.func @unchanged(%wide: vector<5xf32>, %scalable: vector<[4]xf32>, %double: vector<2xf64>,
    %half: vector<2xf16>, %v: vector<2xf32>, %m: vector<2xi1>, %memory: memref<4xf32>, %i: index) {
  %0 = vector.fma %wide, %wide, %wide : vector<5xf32>
  %1 = vector.fma %scalable, %scalable, %scalable : vector<[4]xf32>
  %2 = vector.fma %double, %double, %double : vector<2xf64>
  %3 = vector.bitcast %half : vector<2xf16> to vector<2xi16>
  %4 = vector.mask %m { vector.reduction <add>, %v : vector<2xf32> into f32 } : vector<2xi1> -> f32
  %5 = vector.load %memory[%i] : memref<4xf32>, vector<2xf32>
  return
}

// -----

!rows = memref<4x4xf32, strided<[8, 1], offset: 3>, #spirv.storage_class<StorageBuffer>>
!halves = memref<8xf16, #spirv.storage_class<StorageBuffer>>

module attributes {spirv.target_env = #spirv.target_env<#spirv.vce<v1.3, [Shader], []>, #spirv.resource_limits<>>} {
  // CHECK-LABEL: @memory
  // CHECK-DAG: %[[THREE:.*]] = spirv.Constant 3 : i32
  // CHECK-DAG: %[[EIGHT:.*]] = spirv.Constant 8 : i32
  // CHECK: %[[ROW:.*]] = spirv.IMul %{{.*}}, %[[EIGHT]]
  // CHECK: to !spirv.ptr<!spirv.struct<(!spirv.array<35 x f32, stride=4> [0])>, StorageBuffer>
  // CHECK-NEXT: spirv.IAdd %[[THREE]], %[[ROW]]
  // CHECK: spirv.Load "StorageBuffer" %{{.*}} ["Aligned", 8] : vector<2xf32>
  // CHECK: spirv.Store "StorageBuffer" %{{.*}} : vector<2xf32>
  // CHECK-NEXT: vector.load %halves
  func.func @memory(%rows: !rows, %halves: !halves, %i: index, %j: index) {
    %v = vector.load %rows[%i, %j] {alignment = 8} : !rows, vector<2xf32>
    vector.store %v, %rows[%j, %i] : !rows, vector<2xf32>
    %h = vector.load %halves[%i] : !halves, vector<2xf16>
    return
  }
}

// -----

!any = memref<?xf32, #spirv.storage_class<CrossWorkgroup>>

module attributes {spirv.target_env = #spirv.target_env<#spirv.vce<v1.0, [Vector16, Addresses], []>, #spirv.resource_limits<>>} {
  // CHECK-LABEL: @opencl
  // CHECK: spirv.PtrAccessChain
  // CHECK: spirv.CL.fma %{{.*}} : vector<8xf32>
  func.func @opencl(%m: !any, %i: index) -> vector<8xf32> {
    %v = vector.load %m[%i] : !any, vector<8xf32>
    %f = vector.fma %v, %v, %v : vector<8xf32>
    return %f : vector<8xf32>
  }
}
