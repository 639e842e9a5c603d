// RUN: xdsl-opt %s -p mma-raise-fragments | filecheck %s

!a = !gpu.mma_matrix<8x32xui8, "AOp">
!b = !gpu.mma_matrix<32x4xsi8, "BOp">
!c = !gpu.mma_matrix<8x4xi32, "COp">

gpu.module @kernels {
  // CHECK-LABEL: @block_level
  // CHECK:      %zeros = vector.broadcast %s : i32 to vector<8x4xi32>
  // CHECK-NEXT: scf.for {{.*}} -> (vector<8x4xi32>)
  // CHECK:        %a = tile.read %x[%{{.*}}] at affine_map<(d0, d1)[s0] -> (((s0 + (d0 * 33)) + d1))> : memref<512xi8>, vector<8x32xi8>
  // CHECK:        %b = tile.read %x[%{{.*}}] at affine_map<(d0, d1)[s0] -> ((s0 + d0))> : memref<512xi8>, vector<32x4xi8>
  // CHECK-NEXT:   %[[A:.*]] = arith.extui %a
  // CHECK-NEXT:   %[[B:.*]] = arith.extsi %b
  // CHECK-NEXT:   vector.contract {{.*}} %[[A]], %[[B]], %c :
  // CHECK:      %negated = arith.subi %{{.*}}, %sum : vector<8x4xi32>
  // CHECK:      tile.write %negated, %y[
  // CHECK-NEXT: gpu.return
  gpu.func @block_level(%x: memref<512xi8>, %y: memref<32xi32>, %i: index, %s: i32) kernel {
    %zeros = gpu.subgroup_mma_constant_matrix %s : !c
    %sum = scf.for %k = %i to %i step %i iter_args(%c = %zeros) -> !c {
      %a = gpu.subgroup_mma_load_matrix %x[%k] {leadDimension = 33 : index} : memref<512xi8> -> !a
      %b = gpu.subgroup_mma_load_matrix %x[%k] {leadDimension = 0 : index, transpose} : memref<512xi8> -> !b
      %d = gpu.subgroup_mma_compute %a, %b, %c : !a, !b -> !c
      scf.yield %d : !c
    }
    %negated = gpu.subgroup_mma_elementwise negates %sum : (!c) -> !c
    gpu.subgroup_mma_store_matrix %negated, %y[%i] {leadDimension = 4 : index} : !c, memref<32xi32>
    gpu.return
  }

  // CHECK-LABEL: @thread_level
  // CHECK-NEXT: gpu.subgroup_id
  // CHECK-NEXT: gpu.subgroup_mma_constant_matrix
  // CHECK-NEXT: gpu.subgroup_mma_store_matrix
  gpu.func @thread_level(%y: memref<64xi32>, %s: i32) kernel {
    %i = gpu.subgroup_id : index
    %c = gpu.subgroup_mma_constant_matrix %s : !c
    gpu.subgroup_mma_store_matrix %c, %y[%i] {leadDimension = 4 : index} : !c, memref<64xi32>
    gpu.return
  }
}
