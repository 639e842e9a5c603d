// DEFINE: %{options} = target=sm_80
// RUN: xdsl-opt %s --split-input-file UP_TO(mma-branch-on-alignment) | filecheck %s

// CHECK-LABEL: gpu.func @dynamic_k
// CHECK:         scf.if
// CHECK:           vector.contract
// CHECK:         } else {
// CHECK:           vector.contract
func.func @dynamic_k(%a: memref<64x?xf16>, %b: memref<?x64xf16>, %c: memref<64x64xf32>) {
  linalg.matmul ins(%a, %b : memref<64x?xf16>, memref<?x64xf16>) outs(%c : memref<64x64xf32>)
  return
}

// -----

// The number of rows has no bearing on where each starts.
// CHECK-LABEL: gpu.func @dynamic_m
// CHECK-NOT:     scf.if
func.func @dynamic_m(%a: memref<?x64xf16>, %b: memref<64x64xf16>, %c: memref<?x64xf32>) {
  linalg.matmul ins(%a, %b : memref<?x64xf16>, memref<64x64xf16>) outs(%c : memref<?x64xf32>)
  return
}
