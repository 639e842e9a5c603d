// RUN: xdsl-opt %s -p 'vector-fold-chained-reductions' | filecheck %s

// CHECK-LABEL: @chain
// CHECK-NEXT: %[[SUM:.*]] = arith.addi %x, %y : vector<[3]xi16>
// CHECK-NEXT: vector.reduction <add>, %[[SUM]], %acc
// CHECK-NEXT: return
func.func @chain(%x: vector<[3]xi16>, %y: vector<[3]xi16>, %acc: i16) -> i16 {
  %a = vector.reduction <add>, %x, %acc : vector<[3]xi16> into i16
  %r = vector.reduction <add>, %y, %a : vector<[3]xi16> into i16
  return %r : i16
}

// CHECK-LABEL: @zero
// CHECK-NEXT: %[[SUM:.*]] = arith.addf %x, %y
// CHECK-NEXT: vector.reduction <add>, %[[SUM]] :
func.func @zero(%x: vector<3xf32>, %y: vector<3xf32>) -> f32 {
  %zero = arith.constant dense<0.0> : vector<3xf32>
  %a = arith.addf %x, %zero : vector<3xf32>
  %b = arith.addf %a, %y : vector<3xf32>
  %r = vector.reduction <add>, %b : vector<3xf32> into f32
  return %r : f32
}

// Each link differs from the last in kind, in length or by a mask.
// CHECK-LABEL: @these_stay
// CHECK-NEXT: %a = vector.reduction <maxsi>, %x :
// CHECK-NEXT: %b = vector.reduction <add>, %x, %a
// CHECK-NEXT: %c = vector.reduction <add>, %y, %b
// CHECK-NEXT: vector.mask %mask { vector.reduction <add>, %y, %c
func.func @these_stay(%x: vector<3xi16>, %y: vector<5xi16>, %mask: vector<5xi1>) -> i16 {
  %a = vector.reduction <maxsi>, %x : vector<3xi16> into i16
  %b = vector.reduction <add>, %x, %a : vector<3xi16> into i16
  %c = vector.reduction <add>, %y, %b : vector<5xi16> into i16
  %r = vector.mask %mask { vector.reduction <add>, %y, %c : vector<5xi16> into i16 } : vector<5xi1> -> i16
  return %r : i16
}
