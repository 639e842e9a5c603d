// RUN: XDSL_ROUNDTRIP

!shared = memref<64x64xf16, #gpu.address_space<workgroup>>

// CHECK-LABEL: @ops
// CHECK-NEXT: %copy = nvgpu.device_async_copy %global[%i], %shared[%i, %i], 8, %i {bypassL1} : memref<512xf16> to memref<64x64xf16, #gpu.address_space<workgroup>>
// CHECK-NEXT: %short = nvgpu.device_async_copy %global[%i], %shared[%i, %i], 2 : memref<512xf16> to
// CHECK-NEXT: %group = nvgpu.device_async_create_group %copy, %short
// CHECK-NEXT: nvgpu.device_async_wait %group {numGroups = 1 : i32}
// CHECK-NEXT: %a = nvgpu.ldmatrix %shared[%i, %i] {numTiles = 4 : i32, transpose = false} : memref<64x64xf16, #gpu.address_space<workgroup>> -> vector<4x2xf16>
// CHECK-NEXT: %b = nvgpu.ldmatrix %shared[%i, %i] {numTiles = 2 : i32, transpose = true}
// CHECK-NEXT: %d = nvgpu.mma.sync(%a, %b, %c) {mmaShape = [16 : i64, 8 : i64, 16 : i64]} : (vector<4x2xf16>, vector<2x2xf16>, vector<2x2xf32>) -> vector<2x2xf32>
// CHECK-NEXT: nvgpu.mma.sync(%x, %y, %d) {mmaShape = [16 : i64, 8 : i64, 4 : i64], tf32Enabled}
func.func @ops(%global: memref<512xf16>, %shared: !shared, %i: index, %c: vector<2x2xf32>, %x: vector<2x1xf32>, %y: vector<1x1xf32>) {
  %copy = nvgpu.device_async_copy %global[%i], %shared[%i, %i], 8, %i {bypassL1} : memref<512xf16> to !shared
  %short = nvgpu.device_async_copy %global[%i], %shared[%i, %i], 2 : memref<512xf16> to !shared
  %group = nvgpu.device_async_create_group %copy, %short
  nvgpu.device_async_wait %group {numGroups = 1 : i32}
  %a = nvgpu.ldmatrix %shared[%i, %i] {numTiles = 4 : i32, transpose = false} : !shared -> vector<4x2xf16>
  %b = nvgpu.ldmatrix %shared[%i, %i] {numTiles = 2 : i32, transpose = true} : !shared -> vector<2x2xf16>
  %d = nvgpu.mma.sync(%a, %b, %c) {mmaShape = [16, 8, 16]} : (vector<4x2xf16>, vector<2x2xf16>, vector<2x2xf32>) -> vector<2x2xf32>
  %e = nvgpu.mma.sync(%x, %y, %d) {mmaShape = [16, 8, 4], tf32Enabled} : (vector<2x1xf32>, vector<1x1xf32>, vector<2x2xf32>) -> vector<2x2xf32>
  return
}
