// DEFINE: %{options} = target=sm_80 tile=64,64,32
// RUN: xdsl-opt %s --split-input-file UP_TO(mma-plan-shared-memory) | filecheck %s
// REDEFINE: %{options} = target=sm_90a stages=2
// RUN: xdsl-opt %s --split-input-file UP_TO(mma-plan-shared-memory) | filecheck %s --check-prefix=PINNED

// The result takes the place of the operands.
// CHECK: tile.alloc {{.*}}offset = 16384 : i64} : memref<4x64x32xf16
// CHECK: tile.alloc {{.*}}offset = 0 : i64} : memref<4x32x64xf16
// CHECK: tile.alloc {{.*}}offset = 0 : i64} : memref<1x64x64xf16

// PINNED-DAG: tile.alloc {{.*}}pinned, offset = 0 : i64} : memref<2x64x64xf16
// PINNED-DAG: tile.alloc {{.*}}pinned, offset = 16384 : i64} : memref<2x64x64xf16
// PINNED-DAG: tile.alloc {pinned, offset = 40960 : i64} : memref<2x2xi64
// PINNED-DAG: tile.alloc {{.*}}pinned, offset = 32768 : i64} : memref<1x64x64xf16
func.func @f(%a: tensor<64x1024xf16>, %b: tensor<1024x64xf16>) -> tensor<64x64xf16> {
  %zero = arith.constant dense<0.0> : tensor<64x64xf32>
  %sum = linalg.matmul ins(%a, %b : tensor<64x1024xf16>, tensor<1024x64xf16>)
      outs(%zero : tensor<64x64xf32>) -> tensor<64x64xf32>
  %half = arith.truncf %sum : tensor<64x64xf32> to tensor<64x64xf16>
  return %half : tensor<64x64xf16>
}
