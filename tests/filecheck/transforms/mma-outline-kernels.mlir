// RUN: xdsl-opt %s --split-input-file -p mma-outline-kernels | filecheck %s

// Vectors and results travel in memory, and the entry gets a legal name.
// CHECK-LABEL: gpu.func @kernel_1_neg(%{{.*}}: memref<4xf32>, %{{.*}}: memref<4xf32>) kernel
// CHECK:         vector.load
// CHECK-NEXT:    arith.negf
// CHECK-NEXT:    vector.store
// CHECK:       func.func @"1.neg"(%{{.*}}: memref<4xf32>) -> memref<4xf32>
// CHECK-NEXT:    %[[OUT:.*]] = memref.alloc() : memref<4xf32>
// CHECK:         gpu.launch_func @kernels::@kernel_1_neg
// CHECK-NEXT:    func.return %[[OUT]]
func.func @"1.neg"(%x: vector<4xf32>) -> vector<4xf32> {
  %y = arith.negf %x : vector<4xf32>
  return %y : vector<4xf32>
}

// -----

// A kernel stays as it is, and is launched as it says.
// CHECK-LABEL: gpu.func @own(%x: memref<8xf32>) kernel
// CHECK-NEXT:    gpu.return
// CHECK:       func.func @own
// CHECK-NEXT:    %[[BLOCKS:.*]] = arith.constant 5 : index
// CHECK:         gpu.launch_func @kernels::@own blocks in (%[[BLOCKS]],
gpu.module @m {
  gpu.func @own(%x: memref<8xf32>) kernel attributes {known_grid_size = array<i32: 5, 1, 1>} {
    gpu.return
  }
}
