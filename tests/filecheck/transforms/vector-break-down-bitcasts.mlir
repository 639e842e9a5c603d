// RUN: xdsl-opt %s -p 'vector-break-down-bitcasts' | filecheck %s

// CHECK-LABEL: @two_words
// CHECK:      vector.extract_strided_slice %x {offsets = [0 : i64], sizes = [4 : i64], strides = [1 : i64]}
// CHECK-NEXT: vector.bitcast %{{.*}} : vector<4xi8> to vector<1xi32>
// CHECK-NEXT: vector.insert_strided_slice {{.*}} {offsets = [0 : i64], strides = [1 : i64]}
// CHECK-NEXT: vector.extract_strided_slice %x {offsets = [4 : i64], sizes = [4 : i64], strides = [1 : i64]}
// CHECK-NEXT: vector.bitcast %{{.*}} : vector<4xi8> to vector<1xi32>
// CHECK-NEXT: vector.insert_strided_slice {{.*}} {offsets = [1 : i64], strides = [1 : i64]}
// CHECK-NEXT: return
func.func @two_words(%x: vector<8xi8>) -> vector<2xi32> {
  %r = vector.bitcast %x : vector<8xi8> to vector<2xi32>
  return %r : vector<2xi32>
}

// CHECK-LABEL: @these_stay
// CHECK-NEXT: %short = vector.bitcast
// CHECK-NEXT: %narrower = vector.bitcast
// CHECK-NEXT: %scalable = vector.bitcast
// CHECK-NEXT: %matrix = vector.bitcast
func.func @these_stay(%a: vector<4xi16>, %b: vector<8xi32>, %c: vector<[8]xi16>, %d: vector<2x8xi16>) -> (vector<2xi32>, vector<16xi16>, vector<[4]xi32>, vector<2x4xi32>) {
  %short = vector.bitcast %a : vector<4xi16> to vector<2xi32>
  %narrower = vector.bitcast %b : vector<8xi32> to vector<16xi16>
  %scalable = vector.bitcast %c : vector<[8]xi16> to vector<[4]xi32>
  %matrix = vector.bitcast %d : vector<2x8xi16> to vector<2x4xi32>
  return %short, %narrower, %scalable, %matrix : vector<2xi32>, vector<16xi16>, vector<[4]xi32>, vector<2x4xi32>
}
