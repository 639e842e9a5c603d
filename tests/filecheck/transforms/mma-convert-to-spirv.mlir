// RUN: xdsl-opt %s -p 'mma-convert-to-spirv{target=vulkan}' | filecheck %s
// RUN: xdsl-opt %s -p 'mma-convert-to-spirv{target=vulkan}' -t spirv | filecheck %s --check-prefix TEXT

// CHECK: spirv.module @scale Logical Vulkan requires #spirv.vce<v1.6, [Shader, SignedZeroInfNanPreserve, RoundingModeRTE, VulkanMemoryModel], []>
// CHECK-DAG: spirv.GlobalVariable @push.constants : !spirv.ptr<!spirv.struct<(f32 [0]), Block>, PushConstant>
// CHECK-DAG: spirv.GlobalVariable @buffer.0.x2 bind(0, 0) {non_writable}
// CHECK-DAG: spirv.GlobalVariable @buffer.1 bind(0, 1) :
// CHECK: spirv.GL.Fma {{.*}} : vector<4xf32>
// CHECK: spirv.GL.Fma {{.*}} : vector<2xf32>
// CHECK: spirv.ExecutionMode @scale "LocalSize", 64, 1, 1

// TEXT: OpEntryPoint GLCompute %scale "scale"
// TEXT: OpDecorate %[[FMA:.*]] NoContraction
// TEXT: %[[FMA]] = OpExtInst %v4f32 %std Fma
gpu.module @kernels {
  gpu.func @scale(%x: memref<?xf32>, %s: f32, %y: memref<?xf32>) kernel
      attributes {known_block_size = array<i32: 64, 1, 1>} {
    %six = arith.constant 6 : index
    %t = gpu.thread_id x
    %i = arith.muli %t, %six : index
    %v = vector.load %x[%i] {alignment = 8} : memref<?xf32>, vector<6xf32>
    %b = vector.broadcast %s : f32 to vector<6xf32>
    %r = vector.fma %v, %b, %v : vector<6xf32>
    vector.store %r, %y[%i] : memref<?xf32>, vector<6xf32>
    gpu.return
  }
}
