// RUN: xdsl-opt %s --split-input-file -p 'mma-form-kernels{tile=32,32,16}' | filecheck %s

// The widening of the operands goes, and the bias is read where the sums are.
// CHECK-LABEL: gpu.func @linear
// CHECK-SAME: mma.fused = ["arith.extf", "arith.extf", "linalg.matmul", "linalg.broadcast", "arith.addf"]
// CHECK: %[[SUM:.*]] = scf.for
// CHECK-NEXT: tile.read {{.*}} where {{.*}} vector<32x16xf16>
// CHECK-NEXT: tile.read {{.*}} vector<16x32xf16>
// CHECK-NEXT: vector.contract
// CHECK: %[[BIAS:.*]] = tile.read {{.*}} memref<64xf32>, vector<32x32xf32>
// CHECK-NEXT: %[[Y:.*]] = arith.addf %[[SUM]], %[[BIAS]]
// CHECK: tile.write %[[Y]]
// CHECK-LABEL: func.func @linear
// CHECK: %[[RESULT:.*]] = memref.alloc() : memref<40x64xf32>
// CHECK: gpu.launch_func
// CHECK-NEXT: return %[[RESULT]]
func.func @linear(%x: tensor<40x48xf16>, %w: tensor<48x64xf16>, %b: tensor<64xf32>) -> tensor<40x64xf32> {
  %zero = arith.constant dense<0.0> : tensor<40x64xf32>
  %left = arith.extf %x : tensor<40x48xf16> to tensor<40x48xf32>
  %right = arith.extf %w : tensor<48x64xf16> to tensor<48x64xf32>
  %sum = linalg.matmul ins(%left, %right : tensor<40x48xf32>, tensor<48x64xf32>) outs(%zero : tensor<40x64xf32>) -> tensor<40x64xf32>
  %bias = linalg.broadcast ins(%b : tensor<64xf32>) outs(%zero : tensor<40x64xf32>) dimensions = [0]
  %y = arith.addf %sum, %bias : tensor<40x64xf32>
  return %y : tensor<40x64xf32>
}

// -----

// CHECK-LABEL: func.func @sizes_must_agree
// CHECK: cf.assert {{.*}} "linalg.copy: the operands' sizes along loop d0 disagree"
// CHECK: gpu.launch_func
func.func @sizes_must_agree(%x: memref<?xf32>, %y: memref<?xf32>) {
  linalg.copy ins(%x : memref<?xf32>) outs(%y : memref<?xf32>)
  return
}

// -----

// CHECK-NOT: gpu.module
// CHECK-LABEL: func.func @vectors_stay
// CHECK-NEXT: vector.load
func.func @vectors_stay(%x: memref<8xf32>, %i: index) -> vector<4xf32> {
  %v = vector.load %x[%i] : memref<8xf32>, vector<4xf32>
  return %v : vector<4xf32>
}
