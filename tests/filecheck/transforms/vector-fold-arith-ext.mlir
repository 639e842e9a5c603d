// RUN: xdsl-opt %s -p 'vector-fold-arith-ext' | filecheck %s

#dot = {indexing_maps = [affine_map<(k) -> (k)>, affine_map<(k) -> (k)>, affine_map<(k) -> ()>],
        iterator_types = ["reduction"], kind = #vector.kind<maxsi>}

// CHECK-LABEL: @signed
// CHECK-NEXT: vector.contract {{.*}}kind = #vector.kind<maxsi>} %x, %y, %acc : vector<6xi8>, vector<6xi8> into i32
func.func @signed(%x: vector<6xi8>, %y: vector<6xi8>, %acc: i32) -> i32 {
  %a = arith.extsi %x : vector<6xi8> to vector<6xi32>
  %b = arith.extsi %y : vector<6xi8> to vector<6xi32>
  %r = vector.contract #dot %a, %b, %acc : vector<6xi32>, vector<6xi32> into i32
  return %r : i32
}

// CHECK-LABEL: @unsigned_stays
// CHECK-NEXT: %a = arith.extui
// CHECK-NEXT: vector.contract {{.*}} %a, %a, %acc
func.func @unsigned_stays(%x: vector<6xi8>, %acc: i32) -> i32 {
  %a = arith.extui %x : vector<6xi8> to vector<6xi32>
  %r = vector.contract #dot %a, %a, %acc : vector<6xi32>, vector<6xi32> into i32
  return %r : i32
}

// CHECK-LABEL: @two_widths_stay
// CHECK: vector.contract {{.*}} %a, %b, %acc
func.func @two_widths_stay(%x: vector<6xi8>, %y: vector<6xi16>, %acc: i32) -> i32 {
  %a = arith.extsi %x : vector<6xi8> to vector<6xi32>
  %b = arith.extsi %y : vector<6xi16> to vector<6xi32>
  %r = vector.contract #dot %a, %b, %acc : vector<6xi32>, vector<6xi32> into i32
  return %r : i32
}
