// DEFINE: %{options} = target=sm_80
// RUN: xdsl-opt %s --split-input-file UP_TO(mma-order-blocks) | filecheck %s
// REDEFINE: %{options} = target=sm_90a cluster=2
// RUN: xdsl-opt %s --split-input-file UP_TO(mma-order-blocks) | filecheck %s --check-prefix=PAIRS

// CHECK-LABEL: gpu.func @large
// CHECK-NOT:     gpu.block_id y
// CHECK:         %[[BLOCKS:.*]] = arith.constant 1024 : index
// CHECK:         gpu.launch_func @kernels::@large blocks in (%[[BLOCKS]],

// The two blocks of a cluster lie one below the other, so they share B alone.
// PAIRS-LABEL: gpu.func @large
// PAIRS:         scf.for
// PAIRS:           scf.for
// PAIRS:             tile.write {{.*}})> : vector<128x64xf16>
// PAIRS:             tile.write {{.*}} {mma.multicast} : vector<64x256xf16>
// PAIRS:         %[[BLOCKS:.*]] = arith.constant 132 : index
// PAIRS:         gpu.launch_func @kernels::@large clusters in ({{.*}}) blocks in (%[[BLOCKS]],
func.func @large(%a: tensor<4096x4096xf16>, %b: tensor<4096x4096xf16>) -> tensor<4096x4096xf16> {
  %zero = arith.constant dense<0.0> : tensor<4096x4096xf32>
  %sum = linalg.matmul ins(%a, %b : tensor<4096x4096xf16>, tensor<4096x4096xf16>)
      outs(%zero : tensor<4096x4096xf32>) -> tensor<4096x4096xf32>
  %half = arith.truncf %sum : tensor<4096x4096xf32> to tensor<4096x4096xf16>
  return %half : tensor<4096x4096xf16>
}

// -----

// One row of tiles is in order already.
// CHECK-LABEL: gpu.func @row
// CHECK:         gpu.block_id y
func.func @row(%a: tensor<64x64xf16>, %b: tensor<64x4096xf16>) -> tensor<64x4096xf16> {
  %zero = arith.constant dense<0.0> : tensor<64x4096xf32>
  %sum = linalg.matmul ins(%a, %b : tensor<64x64xf16>, tensor<64x4096xf16>)
      outs(%zero : tensor<64x4096xf32>) -> tensor<64x4096xf32>
  %half = arith.truncf %sum : tensor<64x4096xf32> to tensor<64x4096xf16>
  return %half : tensor<64x4096xf16>
}
