// RUN: xdsl-opt %s -p 'vector-bubble-bitcasts' | filecheck %s

// CHECK-LABEL: @extract
// CHECK-NEXT: vector.extract %x[2] : i32 from vector<3xi32>
// CHECK:      %[[BYTES:.*]] = vector.bitcast %{{.*}} : vector<1xi32> to vector<4xi8>
// CHECK-NEXT: vector.extract %[[BYTES]][1] : i8 from vector<4xi8>
func.func @extract(%x: vector<3xi32>) -> i8 {
  %b = vector.bitcast %x : vector<3xi32> to vector<12xi8>
  %r = vector.extract %b[9] : i8 from vector<12xi8>
  return %r : i8
}

// CHECK-LABEL: @slice
// CHECK-NEXT: vector.extract_strided_slice %x {offsets = [1 : i64, 1 : i64], sizes = [1 : i64, 2 : i64], strides = [1 : i64, 1 : i64]}
// CHECK-NEXT: vector.bitcast %{{.*}} : vector<1x2xi32> to vector<1x8xi8>
func.func @slice(%x: vector<2x3xi32>) -> vector<1x8xi8> {
  %b = vector.bitcast %x : vector<2x3xi32> to vector<2x12xi8>
  %r = vector.extract_strided_slice %b {offsets = [1, 4], sizes = [1, 8], strides = [1, 1]} : vector<2x12xi8> to vector<1x8xi8>
  return %r : vector<1x8xi8>
}

// CHECK-LABEL: @inserts
// CHECK:      vector.insert %{{.*}}[%i] : vector<3xi32> into vector<2x3xi32>
// CHECK-NEXT: vector.insert_strided_slice %{{.*}} {offsets = [0 : i64, 2 : i64], strides = [1 : i64, 1 : i64]} : vector<2x1xi32> into vector<2x3xi32>
// CHECK-NEXT: return
func.func @inserts(%row: vector<12xi8>, %part: vector<2x4xi8>, %x: vector<2x12xi8>, %i: index) -> vector<2x3xi32> {
  %a = vector.insert %row, %x[%i] : vector<12xi8> into vector<2x12xi8>
  %b = vector.insert_strided_slice %part, %a {offsets = [0, 8], strides = [1, 1]} : vector<2x4xi8> into vector<2x12xi8>
  %r = vector.bitcast %b : vector<2x12xi8> to vector<2x3xi32>
  return %r : vector<2x3xi32>
}

// CHECK-LABEL: @slice_through_an_element_stays
// CHECK-NEXT: %b = vector.bitcast %x
// CHECK-NEXT: vector.extract_strided_slice %b
func.func @slice_through_an_element_stays(%x: vector<3xi32>) -> vector<4xi8> {
  %b = vector.bitcast %x : vector<3xi32> to vector<12xi8>
  %r = vector.extract_strided_slice %b {offsets = [2], sizes = [4], strides = [1]} : vector<12xi8> to vector<4xi8>
  return %r : vector<4xi8>
}

// CHECK-LABEL: @broken_ratio_stays
// CHECK-NEXT: %b = vector.bitcast %x
// CHECK-NEXT: vector.extract %b[3]
func.func @broken_ratio_stays(%x: vector<2xi40>) -> i16 {
  %b = vector.bitcast %x : vector<2xi40> to vector<5xi16>
  %r = vector.extract %b[3] : i16 from vector<5xi16>
  return %r : i16
}
