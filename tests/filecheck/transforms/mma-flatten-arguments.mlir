// RUN: xdsl-opt %s -p mma-outline-kernels,mma-flatten-arguments | filecheck %s

// A view of a view is one cast, an offset costs the alignment, and an unused argument goes.
// CHECK:      gpu.func @f(%[[X:.*]]: memref<64xf32> {mma.align = 16 : i64, mma.readonly}, %{{.*}}: memref<4xf32> {mma.align = 4 : i64}) kernel
// CHECK:        %[[ROW:.*]] = memref.reinterpret_cast %[[X]] to offset: [26], sizes: [4], strides: [1]
// CHECK-NEXT:   "memref.copy"(%[[ROW]],
// CHECK:      tile.flatten %{{.*}} : memref<8x8xf32> to memref<64xf32>
func.func @f(%x: memref<8x8xf32>, %unused: memref<2xi8>, %y: memref<4xf32, strided<[1], offset: ?>>) {
  %part = memref.subview %x[2, 2] [4, 4] [1, 1] : memref<8x8xf32> to memref<4x4xf32, strided<[8, 1], offset: 18>>
  %row = memref.subview %part[1, 0] [1, 4] [1, 1] : memref<4x4xf32, strided<[8, 1], offset: 18>> to memref<4xf32, strided<[1], offset: 26>>
  memref.copy %row, %y : memref<4xf32, strided<[1], offset: 26>> to memref<4xf32, strided<[1], offset: ?>>
  return
}
