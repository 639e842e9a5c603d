// One block's work at the vector level: c = max(a @ b + c, 0), in place.
#mk = affine_map<(m, n, k) -> (m, k)>
#kn = affine_map<(m, n, k) -> (k, n)>
#mn = affine_map<(m, n, k) -> (m, n)>
func.func @tile(%a: memref<16x16xf16>, %b: memref<16x16xf16>, %c: memref<16x16xf16>) {
  %0 = arith.constant 0 : index
  %pad = arith.constant 0.0 : f16
  %zeros = arith.constant dense<0.0> : vector<16x16xf16>
  %lhs = vector.transfer_read %a[%0, %0], %pad {in_bounds = [true, true]} : memref<16x16xf16>, vector<16x16xf16>
  %rhs = vector.transfer_read %b[%0, %0], %pad {in_bounds = [true, true]} : memref<16x16xf16>, vector<16x16xf16>
  %acc = vector.transfer_read %c[%0, %0], %pad {in_bounds = [true, true]} : memref<16x16xf16>, vector<16x16xf16>
  %sum = vector.contract {indexing_maps = [#mk, #kn, #mn], iterator_types = ["parallel", "parallel", "reduction"]}
      %lhs, %rhs, %acc : vector<16x16xf16>, vector<16x16xf16> into vector<16x16xf16>
  %relu = arith.maximumf %sum, %zeros : vector<16x16xf16>
  vector.transfer_write %relu, %c[%0, %0] {in_bounds = [true, true]} : vector<16x16xf16>, memref<16x16xf16>
  return
}
