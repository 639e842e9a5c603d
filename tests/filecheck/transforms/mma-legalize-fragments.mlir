// RUN: xdsl-opt %s -p 'mma-legalize-fragments{target=sm_80},dce' | filecheck %s
// RUN: xdsl-opt %s -p 'mma-legalize-fragments{target=sm_80}' 2>&1 >/dev/null | filecheck %s --check-prefix=REMARK

!wide = !gpu.mma_matrix<16x32xf32, "COp">
!half = !gpu.mma_matrix<16x16xf16, "COp">
!full = !gpu.mma_matrix<16x16xf32, "COp">
!v = vector<16x16xf16>
#product = {
  indexing_maps = [affine_map<(m, n, k) -> (m, k)>, affine_map<(m, n, k) -> (k, n)>, affine_map<(m, n, k) -> (m, n)>],
  iterator_types = ["parallel", "parallel", "reduction"]
}
!shared = memref<512xf16, #gpu.address_space<workgroup>>

gpu.module @kernels {
  // An aligned matrix is only split. The parameter then promises what wmma needs.
  // CHECK:         @aligned(%x: memref<?xf32> {mma.align = 32 : i64}) kernel
  // CHECK-COUNT-2: gpu.subgroup_mma_load_matrix %x[%{{.*}}] {leadDimension = 64 : index} : memref<?xf32> -> !gpu.mma_matrix<16x16xf32, "COp">
  // CHECK-COUNT-2: gpu.subgroup_mma_store_matrix %{{.*}}, %x[%{{.*}}] {leadDimension = 16 : index, transpose}
  // CHECK-NEXT:    gpu.return
  gpu.func @aligned(%x: memref<?xf32>) kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %who = gpu.subgroup_id : index
    %size = arith.constant 1024 : index
    %i = arith.muli %who, %size : index
    %c = gpu.subgroup_mma_load_matrix %x[%i] {leadDimension = 64 : index} : memref<?xf32> -> !wide
    gpu.subgroup_mma_store_matrix %c, %x[%i] {leadDimension = 16 : index, transpose} : !wide, memref<?xf32>
    gpu.return
  }

  // Each of the two subgroups has a piece of each buffer.
  // CHECK:         @staged({{.*}}) workgroup(%[[HALVES:.*]]: memref<512xf16, {{.*}}, %[[FULLS:.*]]: memref<512xf32,
  // CHECK-COUNT-8: memref.store %{{.*}}, %[[HALVES]][
  // CHECK-NEXT:    tile.warp_sync
  // CHECK:         gpu.subgroup_mma_load_matrix %[[HALVES]][
  // CHECK:         gpu.subgroup_mma_store_matrix %{{.*}}, %[[HALVES]][
  // CHECK:         arith.extf %{{.*}} : vector<8xf16> to vector<8xf32>
  // CHECK:         gpu.subgroup_mma_store_matrix %{{.*}}, %[[FULLS]][
  // CHECK-COUNT-8: memref.store %{{.*}}, %y[
  // REMARK:      load_matrix goes through workgroup memory: its leadDimension of 0 is below 16
  // REMARK-NEXT: elementwise goes through workgroup memory: it changes the element type
  // REMARK-NEXT: store_matrix goes through workgroup memory: its address is not known to be a multiple of 32 bytes
  gpu.func @staged(%x: memref<?xf16>, %y: memref<?xf32>) kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %i = gpu.subgroup_id : index
    %c = gpu.subgroup_mma_load_matrix %x[%i] {leadDimension = 0 : index} : memref<?xf16> -> !half
    %d = gpu.subgroup_mma_elementwise extf %c : (!half) -> !full
    gpu.subgroup_mma_store_matrix %d, %y[%i] {leadDimension = 16 : index} : !full, memref<?xf32>
    gpu.return
  }

  // CHECK-LABEL: @rows
  // CHECK:         nvgpu.ldmatrix
  // CHECK-COUNT-1: gpu.shuffle idx
  // CHECK-NOT:     nvgpu.ldmatrix
  // CHECK:         gpu.return
  // REMARK-NEXT: nvgpu.ldmatrix becomes plain loads: its rows are not known to start at multiples of 16 bytes
  gpu.func @rows(%y: memref<?xf16>) workgroup(%x: !shared) kernel attributes {known_block_size = array<i32: 32, 1, 1>} {
    %lane = gpu.lane_id
    %eight = arith.constant 8 : index
    %row = arith.muli %lane, %eight : index
    %a = nvgpu.ldmatrix %x[%row] {numTiles = 1 : i32, transpose = false} : !shared -> vector<1x2xf16>
    %b = nvgpu.ldmatrix %x[%lane] {numTiles = 1 : i32, transpose = false} : !shared -> vector<1x2xf16>
    %sum = arith.addf %a, %b : vector<1x2xf16>
    %pair = vector.extract %sum[0] : vector<2xf16> from vector<1x2xf16>
    vector.store %pair, %y[%row] : memref<?xf16>, vector<2xf16>
    gpu.return
  }

  // A lane's write comes before all lanes' read, and one lane does the write that all would repeat.
  // CHECK-LABEL: @sequential
  // CHECK:      scf.for
  // CHECK-NEXT:   gpu.barrier
  // CHECK-NEXT:   memref.store %s, %x[%lane]
  // CHECK-NEXT:   gpu.barrier
  // CHECK-NEXT:   %seen = memref.load %x[%k]
  // CHECK:        scf.if
  // CHECK-NEXT:     memref.store %seen, %y[%k]
  gpu.func @sequential(%x: memref<32xf32>, %y: memref<32xf32>, %n: index, %s: f32) kernel
      attributes {known_block_size = array<i32: 32, 1, 1>, mma.sequential} {
    %lane = gpu.lane_id
    scf.for %k = %n to %n step %n {
      memref.store %s, %x[%lane] : memref<32xf32>
      %seen = memref.load %x[%k] : memref<32xf32>
      memref.store %seen, %y[%k] : memref<32xf32>
    }
    gpu.return
  }

  // All lanes of a warp agree on the first product, but not on the second.
  // CHECK-LABEL: @uniform
  // CHECK:     nvgpu.mma.sync
  // CHECK:     tile.warp_sync
  // CHECK:     vector.store
  // CHECK:     vector.contract
  // CHECK-NOT: nvgpu.mma.sync
  // REMARK-NEXT: vector.contract stays off tensor cores: {{.*}} may differ from thread to thread
  // REMARK-NOT: remark
  gpu.func @uniform(%x: memref<64x16x16xf16>, %y: memref<64x16x16xf16>, %s: f16) kernel attributes {known_block_size = array<i32: 64, 1, 1>} {
    %0 = arith.constant 0 : index
    %thread = gpu.thread_id x
    %warp = affine.apply affine_map<(t) -> (t floordiv 32 * 2)>(%thread)
    %a = vector.transfer_read %x[%warp, %0, %0], %s : memref<64x16x16xf16>, !v
    %d = vector.contract #product %a, %a, %a : !v, !v into !v
    vector.transfer_write %d, %x[%warp, %0, %0] : !v, memref<64x16x16xf16>
    %half = affine.apply affine_map<(t) -> (t floordiv 16)>(%thread)
    %b = vector.transfer_read %y[%half, %0, %0], %s : memref<64x16x16xf16>, !v
    %e = vector.contract #product %b, %b, %b : !v, !v into !v
    vector.transfer_write %e, %y[%thread, %0, %0] : !v, memref<64x16x16xf16>
    gpu.return
  }

  // CHECK-LABEL: @distributed
  // CHECK-NEXT: gpu.subgroup_mma_load_matrix %x[%i]
  // CHECK-NEXT: gpu.subgroup_mma_store_matrix
  gpu.func @distributed(%x: memref<?xf32>, %i: index) kernel attributes {mma.distributed} {
    %c = gpu.subgroup_mma_load_matrix %x[%i] {leadDimension = 16 : index} : memref<?xf32> -> !full
    gpu.subgroup_mma_store_matrix %c, %x[%i] {leadDimension = 16 : index} : !full, memref<?xf32>
    gpu.return
  }
}
