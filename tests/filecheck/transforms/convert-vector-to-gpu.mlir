// RUN: xdsl-opt %s -p convert-vector-to-gpu,dce | filecheck %s
// RUN: xdsl-opt %s -p convert-vector-to-gpu 2>&1 >/dev/null | filecheck %s --check-prefix=REMARK

#mk = affine_map<(m, n, k) -> (m, k)>
#kn = affine_map<(m, n, k) -> (k, n)>
#nk = affine_map<(m, n, k) -> (n, k)>
#mn = affine_map<(m, n, k) -> (m, n)>
#product = {indexing_maps = [#mk, #kn, #mn], iterator_types = ["parallel", "parallel", "reduction"]}
#product_nk = {indexing_maps = [#mk, #nk, #mn], iterator_types = ["parallel", "parallel", "reduction"]}
!m = memref<16x16xf16>
!v = vector<16x16xf16>

// One read serves in three roles, and stays before the store that follows it.
// CHECK-LABEL: @roles
// CHECK-DAG:  %[[A:.*]] = gpu.subgroup_mma_load_matrix %x[%i, %i] {leadDimension = 16 : index} : {{.*}}"AOp">
// CHECK-DAG:  %[[B:.*]] = gpu.subgroup_mma_load_matrix %x[%i, %i] {leadDimension = 16 : index, transpose} : {{.*}}"BOp">
// CHECK-DAG:  %[[C:.*]] = gpu.subgroup_mma_load_matrix %x[%i, %i] {leadDimension = 16 : index} : {{.*}}"COp">
// CHECK-NEXT: memref.store
// CHECK-NEXT: %d = gpu.subgroup_mma_compute %[[A]], %[[B]], %[[C]]
// CHECK-NEXT: gpu.subgroup_mma_store_matrix %d, %x[%i, %i] {leadDimension = 16 : index, transpose}
// CHECK-NEXT: return
func.func @roles(%x: !m, %i: index, %s: f16) {
  %a = vector.transfer_read %x[%i, %i], %s {in_bounds = [true, true]} : !m, !v
  memref.store %s, %x[%i, %i] : !m
  %d = vector.contract #product_nk %a, %a, %a : !v, !v into !v
  %t = vector.transpose %d, [1, 0] : !v to !v
  vector.transfer_write %t, %x[%i, %i] {in_bounds = [true, true]} : !v, !m
  return
}

// A loop carries a factor that is used in two roles, and keeps its other values.
// CHECK-LABEL: @carried
// CHECK:      scf.for unsigned %k = %i to %n step %n iter_args(%count = %i,
// CHECK-SAME: -> (index, !gpu.mma_matrix<16x16xf16, "BOp">, !gpu.mma_matrix<16x16xf16, "AOp">, !gpu.mma_matrix<16x16xf16, "COp">)
// CHECK-NEXT:   scf.if %flag -> (!gpu.mma_matrix<16x16xf16, "COp">)
// CHECK-NEXT:     gpu.subgroup_mma_compute
// CHECK-NOT:  vector<
func.func @carried(%x: !m, %i: index, %n: index, %s: f16, %flag: i1) -> index {
  %first = vector.broadcast %s : f16 to !v
  %r:3 = scf.for unsigned %k = %i to %n step %n iter_args(%a = %first, %count = %i, %sum = %first) -> (!v, index, !v) {
    %more = scf.if %flag -> !v {
      %d = vector.contract #product %a, %a, %sum : !v, !v into !v
      scf.yield %d : !v
    } else {
      scf.yield %sum : !v
    }
    %next = vector.transfer_read %x[%k, %i], %s {in_bounds = [true, true]} : !m, !v
    scf.yield %next, %k, %more : !v, index, !v
  }
  vector.transfer_write %r#2, %x[%i, %i] {in_bounds = [true, true]} : !v, !m
  return %r#1 : index
}

// CHECK-LABEL: @bytes_and_bias
// CHECK-DAG: gpu.subgroup_mma_load_matrix %x[%i, %i, %i] {leadDimension = 48 : index} : {{.*}}16x16xui8, "AOp">
// CHECK-DAG: gpu.subgroup_mma_load_matrix %x[%i, %i, %i] {leadDimension = 48 : index} : {{.*}}16x16xsi8, "BOp">
// CHECK:     gpu.subgroup_mma_load_matrix %bias[%i] {leadDimension = 0 : index} : {{.*}}16x16xi32, "COp">
// CHECK:     gpu.subgroup_mma_elementwise divs
// CHECK-NOT: vector<
func.func @bytes_and_bias(%x: memref<16x3x16xi8>, %bias: memref<16xi32>, %y: memref<16x16xi32>, %i: index, %s: i8, %t: i32) {
  %bytes = vector.transfer_read %x[%i, %i, %i], %s
      {in_bounds = [true, true], permutation_map = affine_map<(r, h, c) -> (r, c)>} : memref<16x3x16xi8>, vector<16x16xi8>
  %a = arith.extui %bytes : vector<16x16xi8> to vector<16x16xi32>
  %b = arith.extsi %bytes : vector<16x16xi8> to vector<16x16xi32>
  %row = vector.transfer_read %bias[%i], %t {in_bounds = [true]} : memref<16xi32>, vector<16xi32>
  %c = vector.broadcast %row : vector<16xi32> to vector<16x16xi32>
  %d = vector.contract #product %a, %b, %c : vector<16x16xi32>, vector<16x16xi32> into vector<16x16xi32>
  %e = arith.divsi %d, %c : vector<16x16xi32>
  vector.transfer_write %e, %y[%i, %i] {in_bounds = [true, true]} : vector<16x16xi32>, memref<16x16xi32>
  return
}

// Slices that share a read are decided apart. The one that stays is put in the usual form.
// CHECK-LABEL: @one_of_two
// CHECK:      %[[T:.*]] = vector.transfer_read {{.*}}permutation_map = affine_map<(d0, d1) -> (d1, d0)>
// CHECK:      gpu.subgroup_mma_compute
// CHECK:      vector.contract {{.*}} %{{.*}}, %[[T]], %
// CHECK-NEXT: math.tanh
// REMARK:     vector.contract stays off tensor cores: math.tanh is no kind of gpu.subgroup_mma_elementwise
func.func @one_of_two(%x: !m, %y: !m, %i: index, %s: f16) {
  %a = vector.transfer_read %x[%i, %i], %s {in_bounds = [true, true]} : !m, !v
  %d = vector.contract #product %a, %a, %a : !v, !v into !v
  vector.transfer_write %d, %x[%i, %i] {in_bounds = [true, true]} : !v, !m
  %e = vector.contract #product_nk %a, %a, %a : !v, !v into !v
  %f = math.tanh %e : !v
  vector.transfer_write %f, %y[%i, %i] {in_bounds = [true, true]} : !v, !m
  return
}

// CHECK-LABEL: @left_alone
// CHECK-NOT: gpu.
// CHECK:     kind = #vector.kind<maxnumf>
// CHECK-NOT: gpu.
func.func @left_alone(%x: !m, %loose: memref<16x?xf16>, %wide: memref<16x16xf32>, %odd: memref<3x5xf16>, %i: index, %s: f16, %mask: vector<16x16xi1>) {
  %a = vector.transfer_read %x[%i, %i], %s {in_bounds = [true, true]} : !m, !v

  // REMARK-NEXT: it combines by maxnumf, and tensor cores only add
  %max = vector.contract {indexing_maps = [#mk, #kn, #mn], iterator_types = ["parallel", "parallel", "reduction"], kind = #vector.kind<maxnumf>} %a, %a, %a : !v, !v into !v
  vector.transfer_write %max, %x[%i, %i] {in_bounds = [true, true]} : !v, !m

  // REMARK-NEXT: it gives an accumulator that is used as a factor
  // REMARK-NEXT: vector.contract gives an accumulator that is used as a factor
  %square = vector.contract #product %a, %a, %a : !v, !v into !v
  %cube = vector.contract #product %square, %a, %a : !v, !v into !v
  vector.transfer_write %cube, %x[%i, %i] {in_bounds = [true, true]} : !v, !m

  // REMARK-NEXT: vector.transfer_write has a dynamic stride
  %strided = vector.contract #product %a, %a, %a : !v, !v into !v
  vector.transfer_write %strided, %loose[%i, %i] {in_bounds = [true, true]} : !v, memref<16x?xf16>

  // REMARK-NEXT: vector.transfer_write may be out of bounds
  %edge = vector.contract #product %a, %a, %a : !v, !v into !v
  vector.transfer_write %edge, %x[%i, %i] : !v, !m

  // REMARK-NEXT: vector.transfer_write is masked
  %masked = vector.contract #product %a, %a, %a : !v, !v into !v
  vector.mask %mask { vector.transfer_write %masked, %x[%i, %i] {in_bounds = [true, true]} : !v, !m } : vector<16x16xi1>

  // REMARK-NEXT: it multiplies f32, which tensor cores round to tf32; allow_tf32 permits that
  %third = arith.constant dense<0.333> : vector<16x16xf32>
  %rounded = vector.contract #product %third, %third, %third : vector<16x16xf32>, vector<16x16xf32> into vector<16x16xf32>
  vector.transfer_write %rounded, %wide[%i, %i] {in_bounds = [true, true]} : vector<16x16xf32>, memref<16x16xf32>

  // Without a contraction there is nothing to explain.
  // REMARK-NOT: remark
  %small = vector.transfer_read %odd[%i, %i], %s {in_bounds = [true, true]} : memref<3x5xf16>, vector<3x5xf16>
  %twice = arith.addf %small, %small : vector<3x5xf16>
  vector.transfer_write %twice, %odd[%i, %i] {in_bounds = [true, true]} : vector<3x5xf16>, memref<3x5xf16>
  return
}
