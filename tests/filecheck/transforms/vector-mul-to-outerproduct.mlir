// RUN: xdsl-opt %s -p 'vector-mul-to-outerproduct' | filecheck %s

// CHECK-LABEL: @row_times_column
// CHECK-NEXT: vector.outerproduct %x, %y : vector<3xi16>, vector<[2]xi16>
func.func @row_times_column(%x: vector<3xi16>, %y: vector<[2]xi16>) -> vector<3x[2]xi16> {
  %b = vector.broadcast %x : vector<3xi16> to vector<[2]x3xi16>
  %columns = vector.transpose %b, [1, 0] : vector<[2]x3xi16> to vector<3x[2]xi16>
  %rows = vector.broadcast %y : vector<[2]xi16> to vector<3x[2]xi16>
  %r = arith.muli %rows, %columns : vector<3x[2]xi16>
  return %r : vector<3x[2]xi16>
}

// CHECK-LABEL: @stretched_row_stays
// CHECK-NOT: vector.outerproduct
// CHECK: arith.mulf %columns, %rows
func.func @stretched_row_stays(%x: vector<3xf32>, %y: vector<1xf32>) -> vector<3x5xf32> {
  %b = vector.broadcast %x : vector<3xf32> to vector<5x3xf32>
  %columns = vector.transpose %b, [1, 0] : vector<5x3xf32> to vector<3x5xf32>
  %rows = vector.broadcast %y : vector<1xf32> to vector<3x5xf32>
  %r = arith.mulf %columns, %rows : vector<3x5xf32>
  return %r : vector<3x5xf32>
}

// CHECK-LABEL: @two_rows_stay
// CHECK-NEXT: vector.broadcast
// CHECK-NEXT: arith.mulf
func.func @two_rows_stay(%x: vector<3xf32>) -> vector<3x3xf32> {
  %rows = vector.broadcast %x : vector<3xf32> to vector<3x3xf32>
  %r = arith.mulf %rows, %rows : vector<3x3xf32>
  return %r : vector<3x3xf32>
}
