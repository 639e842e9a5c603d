// RUN: xdsl-opt %s -p 'vector-materialize-masks' | filecheck %s
// RUN: xdsl-opt %s -p 'vector-materialize-masks{force_32bit_indices=true}' | filecheck %s --check-prefix=NARROW

// The room that is left is measured along the column.
// CHECK-LABEL: @column
// CHECK-NEXT: %[[ROWS:.*]] = arith.constant 7 : index
// CHECK-NEXT: %[[ROOM:.*]] = arith.subi %[[ROWS]], %i
// CHECK-NEXT: %[[LANES:.*]] = arith.constant dense<[0, 1, 2]> : vector<3xi64>
// CHECK-NEXT: arith.index_cast %[[ROOM]]
// CHECK:      %[[MASK:.*]] = arith.cmpi slt, %[[LANES]]
// CHECK-NEXT: vector.transfer_read %m[%i, %j], %pad, %[[MASK]] {in_bounds = [true], permutation_map
// NARROW-LABEL: @column
// NARROW: arith.maxsi
// NARROW: arith.minsi
// NARROW: arith.cmpi slt, {{.*}} : vector<3xi32>
func.func @column(%m: memref<7x90xf32>, %i: index, %j: index, %pad: f32) -> vector<3xf32> {
  %r = vector.transfer_read %m[%i, %j], %pad {permutation_map = affine_map<(i, j) -> (i)>} : memref<7x90xf32>, vector<3xf32>
  return %r : vector<3xf32>
}

// CHECK-LABEL: @scalable_write
// CHECK:      memref.dim %m
// CHECK:      %[[INSIDE:.*]] = vector.create_mask
// CHECK-NEXT: %[[BOTH:.*]] = arith.andi %[[INSIDE]], %mask
// CHECK-NEXT: vector.transfer_write %v, %m[%i], %[[BOTH]] {in_bounds = [true]}
func.func @scalable_write(%v: vector<[2]xf32>, %m: memref<?xf32>, %i: index, %mask: vector<[2]xi1>) {
  vector.transfer_write %v, %m[%i], %mask : vector<[2]xf32>, memref<?xf32>
  return
}

// CHECK-LABEL: @select
// CHECK-NEXT: vector.broadcast %c : i1 to vector<1xi1>
func.func @select(%c: i1) -> vector<1xi1> {
  %yes = arith.constant dense<true> : vector<1xi1>
  %no = arith.constant dense<false> : vector<1xi1>
  %r = arith.select %c, %yes, %no : vector<1xi1>
  return %r : vector<1xi1>
}

// CHECK-LABEL: @these_stay
// CHECK-NEXT: vector.mask %mask { vector.transfer_write %v, %m[%i] :
// CHECK-NEXT: vector.transfer_write %v, %m[%i] {in_bounds = [true]}
// CHECK-NEXT: vector.create_mask %i, %i
func.func @these_stay(%v: vector<3xf32>, %m: memref<?xf32>, %i: index, %mask: vector<3xi1>) -> vector<2x3xi1> {
  vector.mask %mask { vector.transfer_write %v, %m[%i] : vector<3xf32>, memref<?xf32> } : vector<3xi1>
  vector.transfer_write %v, %m[%i] {in_bounds = [true]} : vector<3xf32>, memref<?xf32>
  %r = vector.create_mask %i, %i : vector<2x3xi1>
  return %r : vector<2x3xi1>
}
