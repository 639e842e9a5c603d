// RUN: xdsl-opt %s -p 'vector-break-down-reductions{max_elements=3}' | filecheck %s

// CHECK-LABEL: @three
// CHECK-NEXT: %[[A:.*]] = vector.extract %x[0]
// CHECK-NEXT: %[[B:.*]] = vector.extract %x[1]
// CHECK-NEXT: %[[C:.*]] = vector.extract %x[2]
// CHECK-NEXT: %[[AB:.*]] = arith.maxnumf %[[A]], %[[B]] fastmath<nsz>
// CHECK-NEXT: %[[ABC:.*]] = arith.maxnumf %[[AB]], %[[C]] fastmath<nsz>
// CHECK-NEXT: arith.maxnumf %[[ABC]], %acc fastmath<nsz>
func.func @three(%x: vector<3xf32>, %acc: f32) -> f32 {
  %r = vector.reduction <maxnumf>, %x, %acc fastmath<nsz> : vector<3xf32> into f32
  return %r : f32
}

// CHECK-LABEL: @rank_zero
// CHECK-NEXT: %[[ONLY:.*]] = vector.extract %x[] : i8 from vector<i8>
// CHECK-NEXT: return %[[ONLY]]
func.func @rank_zero(%x: vector<i8>) -> i8 {
  %r = vector.reduction <xor>, %x : vector<i8> into i8
  return %r : i8
}

// CHECK-LABEL: @these_stay
// CHECK-NEXT: vector.reduction <add>, %long
// CHECK-NEXT: vector.reduction <add>, %scalable
// CHECK-NEXT: vector.mask %mask { vector.reduction <add>, %x
func.func @these_stay(%long: vector<4xi8>, %scalable: vector<[2]xi8>, %x: vector<2xi8>, %mask: vector<2xi1>) -> i8 {
  %a = vector.reduction <add>, %long : vector<4xi8> into i8
  %b = vector.reduction <add>, %scalable, %a : vector<[2]xi8> into i8
  %r = vector.mask %mask { vector.reduction <add>, %x, %b : vector<2xi8> into i8 } : vector<2xi1> -> i8
  return %r : i8
}
