// DEFINE: %{options} = target=sm_80
// RUN: xdsl-opt %s --split-input-file UP_TO(mma-insert-barriers) | filecheck %s

// Another thread may read what this one wrote, in this lap or in the next.
// CHECK-LABEL: gpu.func @shift
// CHECK:         scf.for
// CHECK-NEXT:      tile.barrier
// CHECK-NEXT:      tile.read
// CHECK-NEXT:      tile.barrier
// CHECK-NEXT:      tile.write
func.func @shift(%x: memref<65xf32>, %n: index) {
  %0 = arith.constant 0 : index
  %1 = arith.constant 1 : index
  scf.for %i = %0 to %n step %1 {
    %v = vector.load %x[%1] : memref<65xf32>, vector<64xf32>
    vector.store %v, %x[%0] : memref<65xf32>, vector<64xf32>
  }
  return
}

// -----

// CHECK-LABEL: gpu.func @apart
// CHECK-NOT:     tile.barrier
func.func @apart(%x: memref<64xf32>, %y: memref<64xf32>) {
  %0 = arith.constant 0 : index
  %v = vector.load %x[%0] : memref<64xf32>, vector<64xf32>
  vector.store %v, %y[%0] : memref<64xf32>, vector<64xf32>
  return
}
