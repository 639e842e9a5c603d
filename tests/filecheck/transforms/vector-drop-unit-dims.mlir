// RUN: xdsl-opt %s -p 'vector-drop-unit-dims' | filecheck %s

// CHECK-LABEL: @chain
// CHECK-NEXT: %[[X:.*]] = vector.shape_cast %x : vector<3x1x[2]xf32> to vector<3x[2]xf32>
// CHECK-NEXT: %[[E:.*]] = math.exp %[[X]]
// CHECK-NEXT: %[[T:.*]] = vector.transpose %[[E]], [1, 0]
// CHECK-NEXT: vector.shape_cast %[[T]] : vector<[2]x3xf32> to vector<1x[2]x3xf32>
func.func @chain(%x: vector<3x1x[2]xf32>) -> vector<1x[2]x3xf32> {
  %e = math.exp %x : vector<3x1x[2]xf32>
  %r = vector.transpose %e, [1, 2, 0] : vector<3x1x[2]xf32> to vector<1x[2]x3xf32>
  return %r : vector<1x[2]x3xf32>
}

// CHECK-LABEL: @loop_stays_unsigned
// CHECK-NEXT: vector.shape_cast %x : vector<1x5xf32> to vector<5xf32>
// CHECK-NEXT: scf.for unsigned {{.*}} -> (vector<5xf32>)
// CHECK-NEXT:   math.sqrt %{{.*}} : vector<5xf32>
// CHECK-NEXT:   scf.yield
// CHECK-NEXT: } {note}
func.func @loop_stays_unsigned(%x: vector<1x5xf32>, %from: i8, %to: i8, %by: i8) -> vector<1x5xf32> {
  %r = scf.for unsigned %i = %from to %to step %by iter_args(%v = %x) -> vector<1x5xf32> : i8 {
    %next = math.sqrt %v : vector<1x5xf32>
    scf.yield %next : vector<1x5xf32>
  } {note}
  return %r : vector<1x5xf32>
}

// CHECK-LABEL: @these_stay
// CHECK-NEXT: math.exp %x
// CHECK-NEXT: math.exp %y
func.func @these_stay(%x: vector<[1]x5xf32>, %y: vector<1xf32>) -> (vector<[1]x5xf32>, vector<1xf32>) {
  %a = math.exp %x : vector<[1]x5xf32>
  %b = math.exp %y : vector<1xf32>
  return %a, %b : vector<[1]x5xf32>, vector<1xf32>
}
