// RUN: xdsl-opt %s --split-input-file -p mma-outline-kernels,mma-flatten-arguments,mma-normalize-tiles | filecheck %s

// The transpose of a read is another read. Only the guard that can fail remains.
// CHECK-LABEL: gpu.func @turned
// CHECK:         %[[V:.*]] = tile.read %{{.*}}[] at affine_map<(d0, d1) -> (d1, d0)> where affine_map<(d0, d1) -> (((d1 * -1) + 2))> : {{.*}}, vector<8x4xf32>
// CHECK-NEXT:    tile.write %[[V]], %{{.*}}[] at affine_map<(d0, d1) -> (d0, d1)> : vector<8x4xf32>
func.func @turned(%x: memref<3x8xf32>, %y: memref<8x4xf32>) {
  %0 = arith.constant 0 : index
  %pad = arith.constant 0.0 : f32
  %v = vector.transfer_read %x[%0, %0], %pad : memref<3x8xf32>, vector<4x8xf32>
  %t = vector.transpose %v, [1, 0] : vector<4x8xf32> to vector<8x4xf32>
  vector.transfer_write %t, %y[%0, %0] : vector<8x4xf32>, memref<8x4xf32>
  return
}

// -----

// A reduction passes through shared memory, and adds in order.
// CHECK-LABEL: gpu.func @summed
// CHECK:         %[[BUFFER:.*]] = tile.alloc : memref<4x8xf32, #gpu.address_space<workgroup>>
// CHECK:         scf.for %[[I:[0-9]*]] =
// CHECK-NEXT:      tile.read %[[BUFFER]][%[[I]]] at affine_map<(d0)[s0] -> (d0, s0)>
// CHECK-NEXT:      arith.addf
func.func @summed(%x: vector<4x8xf32>, %acc: vector<4xf32>) -> vector<4xf32> {
  %sum = vector.multi_reduction <add>, %x, %acc [1] : vector<4x8xf32> to vector<4xf32>
  return %sum : vector<4xf32>
}
