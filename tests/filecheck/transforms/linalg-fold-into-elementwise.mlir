// RUN: xdsl-opt %s -p linalg-fold-into-elementwise | filecheck %s
// RUN: %if mlir %{ xdsl-opt %s -p linalg-fold-into-elementwise | MLIR_OPT %}

// A rotation is not its own inverse.
// CHECK-LABEL: @rotation
// CHECK-NEXT: %r = linalg.elementwise kind=#linalg.elementwise_kind<tanh>
// CHECK-SAME: indexing_maps = [affine_map<(d0, d1, d2) -> (d2, d0, d1)>, affine_map<(d0, d1, d2) -> (d0, d1, d2)>]
// CHECK-SAME: ins(%x : tensor<2x3x5xf32>)
func.func @rotation(%x: tensor<2x3x5xf32>, %y: tensor<3x5x2xf32>) -> tensor<3x5x2xf32> {
  %t = linalg.transpose ins(%x : tensor<2x3x5xf32>) outs(%y : tensor<3x5x2xf32>) permutation = [1, 2, 0]
  %r = linalg.elementwise kind=#linalg.elementwise_kind<tanh> ins(%t : tensor<3x5x2xf32>) outs(%y : tensor<3x5x2xf32>) -> tensor<3x5x2xf32>
  return %r : tensor<3x5x2xf32>
}

// The broadcast has another use, and so stays.
// CHECK-LABEL: @chain
// CHECK-NEXT: %b = linalg.broadcast
// CHECK-NEXT: %r = linalg.elementwise kind=#linalg.elementwise_kind<mul>
// CHECK-SAME: indexing_maps = [affine_map<(d0, d1) -> (d0)>, affine_map<(d0, d1) -> (d0)>, affine_map<(d0, d1) -> (d0, d1)>]
// CHECK-SAME: ins(%v, %v : tensor<3xi32>, tensor<3xi32>)
func.func @chain(%v: tensor<3xi32>, %wide: tensor<2x3xi32>, %tall: tensor<3x2xi32>) -> (tensor<3x2xi32>, tensor<2x3xi32>) {
  %b = linalg.broadcast ins(%v : tensor<3xi32>) outs(%wide : tensor<2x3xi32>) dimensions = [0]
  %t = linalg.transpose ins(%b : tensor<2x3xi32>) outs(%tall : tensor<3x2xi32>) permutation = [1, 0]
  %r = linalg.elementwise kind=#linalg.elementwise_kind<mul> ins(%t, %t : tensor<3x2xi32>, tensor<3x2xi32>) outs(%tall : tensor<3x2xi32>) -> tensor<3x2xi32>
  return %r, %b : tensor<3x2xi32>, tensor<2x3xi32>
}

// CHECK-LABEL: @output_stays
// CHECK-NEXT: %t = linalg.transpose
// CHECK-NEXT: %r = linalg.elementwise kind=#linalg.elementwise_kind<abs> ins(%y : tensor<3x2xf32>) outs(%t :
func.func @output_stays(%x: tensor<2x3xf32>, %y: tensor<3x2xf32>) -> tensor<3x2xf32> {
  %t = linalg.transpose ins(%x : tensor<2x3xf32>) outs(%y : tensor<3x2xf32>) permutation = [1, 0]
  %r = linalg.elementwise kind=#linalg.elementwise_kind<abs> ins(%y : tensor<3x2xf32>) outs(%t : tensor<3x2xf32>) -> tensor<3x2xf32>
  return %r : tensor<3x2xf32>
}

// CHECK-LABEL: @memrefs_stay
// CHECK-NEXT: linalg.transpose
// CHECK-NEXT: linalg.elementwise kind=#linalg.elementwise_kind<abs> ins(%y : memref<3x2xf32>)
func.func @memrefs_stay(%x: memref<2x3xf32>, %y: memref<3x2xf32>) {
  linalg.transpose ins(%x : memref<2x3xf32>) outs(%y : memref<3x2xf32>) permutation = [1, 0]
  linalg.elementwise kind=#linalg.elementwise_kind<abs> ins(%y : memref<3x2xf32>) outs(%y : memref<3x2xf32>)
  return
}
