// RUN: xdsl-opt %s -p 'convert-vector-to-gpu{use_nvgpu=true},dce' | filecheck %s
// RUN: xdsl-opt %s -p 'convert-vector-to-gpu{use_nvgpu=true}' 2>&1 >/dev/null | filecheck %s --check-prefix=REMARK

#mk = affine_map<(m, n, k) -> (m, k)>
#kn = affine_map<(m, n, k) -> (k, n)>
#nk = affine_map<(m, n, k) -> (n, k)>
#mn = affine_map<(m, n, k) -> (m, n)>
#product = {indexing_maps = [#mk, #kn, #mn], iterator_types = ["parallel", "parallel", "reduction"]}
#product_nk = {indexing_maps = [#mk, #nk, #mn], iterator_types = ["parallel", "parallel", "reduction"]}
!shared = memref<64x64xf16, #gpu.address_space<workgroup>>
!v = vector<16x16xf16>
!sums = vector<16x16xf32>

// 16 columns take two instructions. Any epilogue applies to registers, and f16 sums are factors.
// CHECK-LABEL: @chain
// CHECK-DAG:     nvgpu.ldmatrix %x[{{.*}}] {numTiles = 4 : i32, transpose = false}
// CHECK-DAG:     nvgpu.ldmatrix %x[{{.*}}] {numTiles = 4 : i32, transpose = true}
// CHECK-COUNT-2: nvgpu.mma.sync({{.*}}) {mmaShape = [16 : i64, 8 : i64, 16 : i64]} : (vector<4x2xf16>, vector<2x2xf16>, vector<2x2xf32>)
// CHECK:         math.tanh %{{.*}} : vector<4x2xf32>
// CHECK-NEXT:    arith.truncf %{{.*}} : vector<4x2xf32> to vector<4x2xf16>
// CHECK-COUNT-2: nvgpu.mma.sync
// CHECK-COUNT-4: vector.store %{{.*}}, %y[{{.*}}] : memref<16x16xf32>, vector<2xf32>
// CHECK-NEXT:    return
func.func @chain(%x: !shared, %y: memref<16x16xf32>, %i: index, %s: f16) {
  %zero = arith.constant dense<0.0> : !sums
  %a = vector.transfer_read %x[%i, %i], %s {in_bounds = [true, true]} : !shared, !v
  %d = vector.contract #product %a, %a, %zero : !v, !v into !sums
  %e = math.tanh %d : !sums
  %f = arith.truncf %e : !sums to !v
  %g = vector.contract #product %f, %a, %zero : !v, !v into !sums
  vector.transfer_write %g, %y[%i, %i] {in_bounds = [true, true]} : !sums, memref<16x16xf32>
  return
}

// Global memory is read by runs where they are contiguous, and else by elements.
// CHECK-LABEL: @doubles
// CHECK-DAG: vector.load %x[{{.*}}] : memref<8x8xf64>, vector<1xf64>
// CHECK-DAG: memref.load %x[
// CHECK:     nvgpu.mma.sync({{.*}}) {mmaShape = [8 : i64, 8 : i64, 4 : i64]}
func.func @doubles(%x: memref<8x8xf64>, %i: index, %s: f64) {
  %a = vector.transfer_read %x[%i, %i], %s {in_bounds = [true, true]} : memref<8x8xf64>, vector<8x4xf64>
  %b = vector.transfer_read %x[%i, %i], %s {in_bounds = [true, true]} : memref<8x8xf64>, vector<4x8xf64>
  %c = vector.broadcast %s : f64 to vector<8x8xf64>
  %d = vector.contract #product %a, %b, %c : vector<8x4xf64>, vector<4x8xf64> into vector<8x8xf64>
  vector.transfer_write %d, %x[%i, %i] {in_bounds = [true, true]} : vector<8x8xf64>, memref<8x8xf64>
  return
}

// CHECK-LABEL: @left_alone
// CHECK-NOT: gpu.lane_id
func.func @left_alone(%x: !shared, %y: memref<16x16xi32>, %i: index, %s: f16, %t: i8) {
  // REMARK: it multiplies unsigned integers, unlike nvgpu.mma.sync
  %bytes = vector.broadcast %t : i8 to vector<16x16xi8>
  %wide = arith.extui %bytes : vector<16x16xi8> to vector<16x16xi32>
  %zero = arith.constant dense<0> : vector<16x16xi32>
  %d = vector.contract #product_nk %wide, %wide, %zero : vector<16x16xi32>, vector<16x16xi32> into vector<16x16xi32>
  vector.transfer_write %d, %y[%i, %i] {in_bounds = [true, true]} : vector<16x16xi32>, memref<16x16xi32>

  // REMARK-NEXT: it has no instruction for 8x8x8 of f16 into f16
  %small = vector.broadcast %s : f16 to vector<8x8xf16>
  %e = vector.contract #product_nk %small, %small, %small : vector<8x8xf16>, vector<8x8xf16> into vector<8x8xf16>
  vector.transfer_write %e, %x[%i, %i] {in_bounds = [true, true]} : vector<8x8xf16>, !shared

  // REMARK-NEXT: vector.extract_strided_slice cuts through the blocks of 8x8 that lanes share
  %tall = vector.transfer_read %x[%i, %i], %s {in_bounds = [true, true]} : !shared, vector<32x16xf16>
  %a = vector.extract_strided_slice %tall {offsets = [3, 0], sizes = [16, 16], strides = [1, 1]} : vector<32x16xf16> to !v
  %f = vector.contract #product_nk %a, %a, %a : !v, !v into !v
  vector.transfer_write %f, %x[%i, %i] {in_bounds = [true, true]} : !v, !shared
  return
}
