// RUN: xdsl-opt %s -p 'vector-contract-to-mmt' | filecheck %s

#mk = affine_map<(m, n, k) -> (m, k)>
#kn = affine_map<(m, n, k) -> (k, n)>
#nk = affine_map<(m, n, k) -> (n, k)>
#mn = affine_map<(m, n, k) -> (m, n)>
#nm = affine_map<(m, n, k) -> (n, m)>

// CHECK-LABEL: @transposes_while_narrow
// CHECK-NEXT: %[[T:.*]] = vector.transpose %bytes, [1, 0] : vector<5x3xi8> to vector<3x5xi8>
// CHECK-NEXT: %[[B:.*]] = arith.extui %[[T]]
// CHECK-NEXT: vector.contract {indexing_maps = [affine_map<(d0, d1, d2) -> (d0, d2)>, affine_map<(d0, d1, d2) -> (d1, d2)>, affine_map<(d0, d1, d2) -> (d0, d1)>]
// CHECK-SAME: kind = #vector.kind<xor>} %a, %[[B]], %c
func.func @transposes_while_narrow(%a: vector<2x5xi32>, %bytes: vector<5x3xi8>, %c: vector<2x3xi32>) -> vector<2x3xi32> {
  %b = arith.extui %bytes : vector<5x3xi8> to vector<5x3xi32>
  %r = vector.contract {indexing_maps = [#mk, #kn, #mn], iterator_types = ["parallel", "parallel", "reduction"], kind = #vector.kind<xor>}
    %a, %b, %c : vector<2x5xi32>, vector<5x3xi32> into vector<2x3xi32>
  return %r : vector<2x3xi32>
}

// CHECK-LABEL: @swaps_under_a_mask
// CHECK-NEXT: %[[MASK:.*]] = vector.transpose %mask, [1, 0, 2]
// CHECK-NEXT: vector.mask %[[MASK]] { vector.contract {{.*}} %b, %a, %c
func.func @swaps_under_a_mask(%a: vector<2x5xf32>, %b: vector<3x5xf32>, %c: vector<3x2xf32>, %mask: vector<2x3x5xi1>) -> vector<3x2xf32> {
  %r = vector.mask %mask {
    vector.contract {indexing_maps = [#mk, #nk, #nm], iterator_types = ["parallel", "parallel", "reduction"]}
      %a, %b, %c : vector<2x5xf32>, vector<3x5xf32> into vector<3x2xf32>
  } : vector<2x3x5xi1> -> vector<3x2xf32>
  return %r : vector<3x2xf32>
}

// CHECK-LABEL: @wanted_form_stays
// CHECK-NEXT: vector.contract {{.*}} %a, %b, %c
func.func @wanted_form_stays(%a: vector<2x5xf32>, %b: vector<3x5xf32>, %c: vector<2x3xf32>) -> vector<2x3xf32> {
  %r = vector.contract {indexing_maps = [#mk, #nk, #mn], iterator_types = ["parallel", "parallel", "reduction"]}
    %a, %b, %c : vector<2x5xf32>, vector<3x5xf32> into vector<2x3xf32>
  return %r : vector<2x3xf32>
}
