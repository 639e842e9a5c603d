// RUN: xdsl-opt %s -p 'mma-lower{target=sm_90a tile=128,128,32 instruction="mma.sync"}' -t ptx | filecheck %s
// RUN: xdsl-opt %s -p 'mma-lower{target=vulkan}' -t spirv | filecheck %s --check-prefix=SPIRV

// CHECK: .target sm_90a
// CHECK: .entry f(
// CHECK: mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32

// SPIRV: OpEntryPoint GLCompute
// SPIRV: OpCooperativeMatrixMulAddKHR
func.func @f(%a: tensor<128x128xf16>, %b: tensor<128x128xf16>) -> tensor<128x128xf16> {
  %zero = arith.constant dense<0.0> : tensor<128x128xf32>
  %sum = linalg.matmul ins(%a, %b : tensor<128x128xf16>, tensor<128x128xf16>)
      outs(%zero : tensor<128x128xf32>) -> tensor<128x128xf32>
  %half = arith.truncf %sum : tensor<128x128xf32> to tensor<128x128xf16>
  return %half : tensor<128x128xf16>
}
