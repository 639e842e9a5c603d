// RUN: xdsl-opt %s -p linalg-named-to-elementwise | filecheck %s
// RUN: %if mlir %{ xdsl-opt %s -p linalg-named-to-elementwise | MLIR_OPT %}

// CHECK-LABEL: @on_tensors
// CHECK-NEXT: %root = linalg.elementwise kind=#linalg.elementwise_kind<rsqrt> ins(%x : tensor<?x5xf16>) outs(%y : tensor<?x5xf16>) -> tensor<?x5xf16>
// CHECK-NEXT: %larger = linalg.elementwise kind=#linalg.elementwise_kind<max_signed> ins(%root, %y :
// CHECK-NEXT: %chosen = linalg.elementwise kind=#linalg.elementwise_kind<select> ins(%keep, %larger, %x :
// CHECK-NEXT: return %chosen
func.func @on_tensors(%x: tensor<?x5xf16>, %y: tensor<?x5xf16>, %keep: tensor<?x5xi1>) -> tensor<?x5xf16> {
  %root = linalg.rsqrt ins(%x : tensor<?x5xf16>) outs(%y : tensor<?x5xf16>) -> tensor<?x5xf16>
  %larger = linalg.max ins(%root, %y : tensor<?x5xf16>, tensor<?x5xf16>) outs(%y : tensor<?x5xf16>) -> tensor<?x5xf16>
  %chosen = linalg.select ins(%keep, %larger, %x : tensor<?x5xi1>, tensor<?x5xf16>, tensor<?x5xf16>) outs(%y : tensor<?x5xf16>) -> tensor<?x5xf16>
  return %chosen : tensor<?x5xf16>
}

// CHECK-LABEL: @scalar_operand_and_attribute
// CHECK-NEXT: linalg.elementwise kind=#linalg.elementwise_kind<div_unsigned>
// CHECK-SAME: indexing_maps = [affine_map<(d0) -> (d0)>, affine_map<(d0) -> ()>, affine_map<(d0) -> (d0)>]
// CHECK-SAME: {origin = "scale"} ins(%x, %n : memref<7xi8>, i8) outs(%x : memref<7xi8>)
func.func @scalar_operand_and_attribute(%x: memref<7xi8>, %n: i8) {
  linalg.div_unsigned {origin = "scale"} ins(%x, %n : memref<7xi8>, i8) outs(%x : memref<7xi8>)
  return
}

// CHECK-LABEL: @others_stay
// CHECK-NEXT: linalg.fill
// CHECK-NEXT: linalg.copy
// CHECK-NEXT: linalg.matmul
func.func @others_stay(%a: memref<2x2xf32>, %b: memref<2x2xf32>, %c: memref<2x2xf32>, %zero: f32) {
  linalg.fill ins(%zero : f32) outs(%c : memref<2x2xf32>)
  linalg.copy ins(%a : memref<2x2xf32>) outs(%b : memref<2x2xf32>)
  linalg.matmul ins(%a, %b : memref<2x2xf32>, memref<2x2xf32>) outs(%c : memref<2x2xf32>)
  return
}
