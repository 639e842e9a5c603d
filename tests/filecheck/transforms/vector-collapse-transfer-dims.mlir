// RUN: xdsl-opt %s -p 'vector-collapse-transfer-dims' | filecheck %s

// CHECK-LABEL: @read
// CHECK-NEXT: %[[VIEW:.*]] = memref.subview %m[0, 0, 0] [9, 1, 1] [1, 1, 1] : memref<9x1x1xi8> to memref<9xi8, strided<[1]>>
// CHECK-NEXT: %[[FLAT:.*]] = vector.transfer_read %[[VIEW]][%i], %pad : memref<9xi8, strided<[1]>>, vector<5xi8>
// CHECK-NEXT: vector.shape_cast %[[FLAT]] : vector<5xi8> to vector<5x1x1xi8>
func.func @read(%m: memref<9x1x1xi8>, %i: index, %pad: i8) -> vector<5x1x1xi8> {
  %0 = arith.constant 0 : index
  %r = vector.transfer_read %m[%i, %0, %0], %pad : memref<9x1x1xi8>, vector<5x1x1xi8>
  return %r : vector<5x1x1xi8>
}

// CHECK-LABEL: @masked_write
// CHECK:      %[[MASK:.*]] = vector.shape_cast %mask : vector<[2]x1xi1> to vector<[2]xi1>
// CHECK:      vector.transfer_write %{{.*}}[%i], %[[MASK]] : vector<[2]xi8>, memref<?xi8, strided<[1]>>
func.func @masked_write(%v: vector<[2]x1xi8>, %m: memref<?x1xi8>, %i: index, %mask: vector<[2]x1xi1>) {
  vector.transfer_write %v, %m[%i, %i], %mask {in_bounds = [false, true]} : vector<[2]x1xi8>, memref<?x1xi8>
  return
}

// The first may be out of bounds, and the second has a size of 1 only if vscale is 1.
// CHECK-LABEL: @these_stay
// CHECK-NEXT: vector.transfer_write %v, %m[%i, %i]
// CHECK-NEXT: vector.transfer_write %s, %m[%i, %i]
func.func @these_stay(%v: vector<5x1xi8>, %s: vector<5x[1]xi8>, %m: memref<9x1xi8>, %i: index) {
  vector.transfer_write %v, %m[%i, %i] : vector<5x1xi8>, memref<9x1xi8>
  vector.transfer_write %s, %m[%i, %i] {in_bounds = [true, true]} : vector<5x[1]xi8>, memref<9x1xi8>
  return
}
