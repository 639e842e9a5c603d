// RUN: xdsl-opt %s -p 'vector-fold-shape-casts' | filecheck %s

// CHECK-LABEL: @there_and_back
// CHECK-NEXT: return %x :
func.func @there_and_back(%x: vector<3x[4]xf32>) -> vector<3x[4]xf32> {
  %flat = vector.shape_cast %x : vector<3x[4]xf32> to vector<[12]xf32>
  %back = vector.shape_cast %flat : vector<[12]xf32> to vector<3x[4]xf32>
  return %back : vector<3x[4]xf32>
}

// CHECK-LABEL: @middle_has_another_use
// CHECK-NEXT: %flat = vector.shape_cast %x
// CHECK-NEXT: vector.shape_cast %x : vector<3x4xf32> to vector<2x6xf32>
func.func @middle_has_another_use(%x: vector<3x4xf32>) -> (vector<12xf32>, vector<2x6xf32>) {
  %flat = vector.shape_cast %x : vector<3x4xf32> to vector<12xf32>
  %r = vector.shape_cast %flat : vector<12xf32> to vector<2x6xf32>
  return %flat, %r : vector<12xf32>, vector<2x6xf32>
}

// CHECK-LABEL: @work_between_stays
// CHECK-NEXT: %one = vector.shape_cast %x
// CHECK-NEXT: %n = arith.negf %one
// CHECK-NEXT: %r = vector.shape_cast %n
func.func @work_between_stays(%x: vector<f32>) -> vector<f32> {
  %one = vector.shape_cast %x : vector<f32> to vector<1xf32>
  %n = arith.negf %one : vector<1xf32>
  %r = vector.shape_cast %n : vector<1xf32> to vector<f32>
  return %r : vector<f32>
}
