// RUN: xdsl-opt %s | filecheck %s
// RUN: xdsl-opt %s --print-op-generic | xdsl-opt | filecheck %s --check-prefix=GENERIC

// Ops that stock xDSL has keep the form in which they were read. The others are printed in full.

!a = !gpu.mma_matrix<16x8xf16, "AOp">
!b = !gpu.mma_matrix<8x32xf16, "BOp">
!c = !gpu.mma_matrix<16x32xf16, "COp">

module attributes {gpu.container_module} {
  // CHECK: gpu.module @device attributes {note} {
  gpu.module @device attributes {note} {
    // CHECK:      gpu.func @ids(%out: memref<8xf32> {mma.align = 16 : i64}, %n: index)
    // CHECK-SAME: workgroup(%shared: memref<64xf16, #gpu.address_space<workgroup>> {mma.align = 32 : i64})
    // CHECK-SAME: private(%own: memref<1xf32, #gpu.address_space<private>>)
    // CHECK-SAME: kernel attributes {known_block_size = array<i32: 64, 1, 1>, note}
    // GENERIC:      "gpu.func"() <{
    // GENERIC-SAME: known_block_size = array<i32: 64, 1, 1>
    // GENERIC-SAME: arg_attrs = [{mma.align = 16 : i64}, {}]
    // GENERIC-SAME: workgroup_attrib_attrs = [{mma.align = 32 : i64}]
    gpu.func @ids(%out: memref<8xf32> {mma.align = 16}, %n: index)
        workgroup(%shared: memref<64xf16, #gpu.address_space<workgroup>> {mma.align = 32})
        private(%own: memref<1xf32, #gpu.address_space<private>>)
        kernel attributes {known_block_size = array<i32: 64, 1, 1>, note} {
      // CHECK-NEXT: gpu.thread_id x upper_bound 64
      // CHECK-NEXT: gpu.block_id y
      // CHECK-NEXT: gpu.global_id z
      // CHECK-NEXT: gpu.block_dim x
      // CHECK-NEXT: gpu.grid_dim y
      // CHECK-NEXT: gpu.cluster_id x
      // CHECK-NEXT: gpu.cluster_dim x
      // CHECK-NEXT: gpu.cluster_block_id y
      // CHECK-NEXT: gpu.cluster_dim_blocks z
      // CHECK-NEXT: gpu.lane_id upper_bound 32
      // CHECK-NEXT: gpu.subgroup_id : index
      // CHECK-NEXT: gpu.num_subgroups upper_bound 2 : index
      // CHECK-NEXT: gpu.subgroup_size : index
      // CHECK-NEXT: gpu.barrier
      // GENERIC: "gpu.thread_id"() <{dimension = #gpu<dim x>, upper_bound = 64 : index}>
      %0 = gpu.thread_id x upper_bound 64
      %1 = gpu.block_id y
      %2 = gpu.global_id z
      %3 = gpu.block_dim x
      %4 = gpu.grid_dim y
      %5 = gpu.cluster_id x
      %6 = gpu.cluster_dim x
      %7 = gpu.cluster_block_id y
      %8 = gpu.cluster_dim_blocks z
      %9 = gpu.lane_id upper_bound 32
      %10 = gpu.subgroup_id : index
      %11 = gpu.num_subgroups upper_bound 2 : index
      %12 = gpu.subgroup_size : index
      gpu.barrier
      gpu.return
    }
    // GENERIC: }) {sym_name = "ids", gpu.kernel, workgroup_attributions = 1 : i64, note}

    // CHECK:      gpu.func @swap(%x: f32, %i: i32) -> (f32, i1) {
    // CHECK-NEXT:   %y, %valid = gpu.shuffle xor %x, %i, %i : f32
    // CHECK-NEXT:   gpu.return %y, %valid : f32, i1
    // GENERIC:      gpu.shuffle xor %x, %i, %i : f32
    gpu.func @swap(%x: f32, %i: i32) -> (f32, i1) {
      %y, %valid = gpu.shuffle xor %x, %i, %i : f32
      gpu.return %y, %valid : f32, i1
    }
  }

  func.func @host(%out: memref<8xf32>, %n: index, %i: i32) {
    // CHECK:      gpu.launch_func @device::@ids clusters in (%n, %n, %n) blocks in (%n, %n, %n) threads in (%n, %n, %n) dynamic_shared_memory_size %i args(%out : memref<8xf32>, %n : index)
    // CHECK-NEXT: %t = gpu.launch_func async @device::@ids blocks in (%i, %i, %i) threads in (%i, %i, %i) : i32 args(
    // CHECK-NEXT: gpu.launch_func async [%t] @device::@ids blocks
    // GENERIC: operandSegmentSizes = array<i32: 0, 1, 1, 1, 1, 1, 1, 1, 1, 1, 1, 2, 0>
    gpu.launch_func @device::@ids clusters in (%n, %n, %n) blocks in (%n, %n, %n) threads in (%n, %n, %n)
        dynamic_shared_memory_size %i args(%out : memref<8xf32>, %n : index)
    %t = gpu.launch_func async @device::@ids blocks in (%i, %i, %i) threads in (%i, %i, %i) : i32
        args(%out : memref<8xf32>, %n : index)
    %u = gpu.launch_func async [%t] @device::@ids blocks in (%n, %n, %n) threads in (%n, %n, %n)
        args(%out : memref<8xf32>, %n : index)
    return
  }

  // RUN: xdsl-opt %s --print-op-generic | xdsl-opt | filecheck %s --check-prefix=MATRIX
  // MATRIX:      %a = gpu.subgroup_mma_load_matrix %m[%i, %i] {leadDimension = 64 : index, transpose} : memref<64x64xf16> -> !gpu.mma_matrix<16x8xf16, "AOp">
  // MATRIX-NEXT: %b = gpu.subgroup_mma_load_matrix %m[%i, %i] {leadDimension = 0 : index} : memref<64x64xf16> -> !gpu.mma_matrix<8x32xf16, "BOp">
  // MATRIX-NEXT: %c = gpu.subgroup_mma_constant_matrix %x : !gpu.mma_matrix<16x32xf16, "COp">
  // MATRIX-NEXT: %d = gpu.subgroup_mma_compute %a, %b, %c {a_transpose} : !gpu.mma_matrix<16x8xf16, "AOp">, !gpu.mma_matrix<8x32xf16, "BOp"> -> !gpu.mma_matrix<16x32xf16, "COp">
  // MATRIX-NEXT: %e = gpu.subgroup_mma_elementwise maxf %d, %c : (!gpu.mma_matrix<16x32xf16, "COp">, !gpu.mma_matrix<16x32xf16, "COp">) -> !gpu.mma_matrix<16x32xf16, "COp">
  // MATRIX-NEXT: %y = gpu.subgroup_mma_extract_thread_local %e[%i] : !gpu.mma_matrix<16x32xf16, "COp"> -> f16
  // MATRIX-NEXT: %f = gpu.subgroup_mma_insert_thread_local %y, %e[%i] : f16, !gpu.mma_matrix<16x32xf16, "COp"> -> !gpu.mma_matrix<16x32xf16, "COp">
  // MATRIX-NEXT: gpu.subgroup_mma_store_matrix %f, %m[%i, %i] {leadDimension = 64 : index} : !gpu.mma_matrix<16x32xf16, "COp">, memref<64x64xf16>
  func.func @matrices(%m: memref<64x64xf16>, %i: index, %x: f16) {
    %a = gpu.subgroup_mma_load_matrix %m[%i, %i] {leadDimension = 64 : index, transpose} : memref<64x64xf16> -> !a
    %b = gpu.subgroup_mma_load_matrix %m[%i, %i] {leadDimension = 0 : index} : memref<64x64xf16> -> !b
    %c = gpu.subgroup_mma_constant_matrix %x : !c
    %d = gpu.subgroup_mma_compute %a, %b, %c {a_transpose} : !a, !b -> !c
    %e = gpu.subgroup_mma_elementwise maxf %d, %c : (!c, !c) -> !c
    %y = gpu.subgroup_mma_extract_thread_local %e[%i] : !c -> f16
    %f = gpu.subgroup_mma_insert_thread_local %y, %e[%i] : f16, !c -> !c
    gpu.subgroup_mma_store_matrix %f, %m[%i, %i] {leadDimension = 64 : index} : !c, memref<64x64xf16>
    return
  }
}
