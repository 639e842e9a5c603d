// DEFINE: %{options} = target=sm_80
// RUN: xdsl-opt %s --split-input-file UP_TO(mma-distribute) | filecheck %s
// REDEFINE: %{options} = target=vulkan
// RUN: xdsl-opt %s --split-input-file UP_TO(mma-distribute) | filecheck %s --check-prefix=OPAQUE
// REDEFINE: %{options} = target=sm_90a
// RUN: xdsl-opt %s --split-input-file UP_TO(mma-distribute) | filecheck %s --check-prefix=HOPPER

// Each of 128 threads holds 32 of the 64 x 64 sums.
// CHECK:      mma.distributed
// CHECK:      nvgpu.device_async_copy {{.*}}, 8
// CHECK:      scf.for {{.*}} -> (vector<32xf32>)
// CHECK:        nvgpu.ldmatrix {{.*}}transpose = true
// CHECK:        nvgpu.mma.sync
// CHECK:      arith.truncf %{{.*}} : vector<32xf32> to vector<32xf16>
// CHECK:      vector.store {{.*}} {alignment = 16 : i64} : memref<4096xf16>, vector<8xf16>

// OPAQUE:     scf.for {{.*}} -> (!gpu.mma_matrix<16x16xf32, "COp">,
// OPAQUE:       gpu.subgroup_mma_compute
// OPAQUE:     gpu.subgroup_mma_store_matrix
// OPAQUE:     tile.warp_sync

// HOPPER:     known_block_size = array<i32: 256, 1, 1>
// HOPPER:     ptx.wgmma.mma_async "sync.aligned.m64n64k16.f32.f16.f16"
// HOPPER:     ptx.stmatrix
// HOPPER:     ptx.tma.store
// HOPPER:     ptx.tma.load
// HOPPER:     ptx.tensor_map
func.func @f(%a: tensor<64x1024xf16>, %b: tensor<1024x64xf16>) -> tensor<64x64xf16> {
  %zero = arith.constant dense<0.0> : tensor<64x64xf32>
  %sum = linalg.matmul ins(%a, %b : tensor<64x1024xf16>, tensor<1024x64xf16>)
      outs(%zero : tensor<64x64xf32>) -> tensor<64x64xf32>
  %half = arith.truncf %sum : tensor<64x64xf32> to tensor<64x64xf16>
  return %half : tensor<64x64xf16>
}
