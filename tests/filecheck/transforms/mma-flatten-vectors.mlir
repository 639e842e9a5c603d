// RUN: xdsl-opt %s -p mma-flatten-vectors | filecheck %s

gpu.module @kernels {
  // A tile is read row by row, each as widely as is known to be aligned, and turned by a shuffle.
  // CHECK-LABEL:   @turned
  // CHECK-COUNT-2: vector.load %x[%{{.*}}] {alignment = 16 : i64} : memref<64xf32>, vector<4xf32>
  // CHECK:         %[[V:.*]] = vector.from_elements {{.*}} : vector<8xf32>
  // CHECK-NEXT:    %[[T:.*]] = vector.shuffle %[[V]], %[[V]] [0, 4, 1, 5, 2, 6, 3, 7]
  // CHECK-NEXT:    %[[N:.*]] = arith.negf %[[T]] : vector<8xf32>
  // CHECK-NEXT:    vector.store %[[N]], %x[
  gpu.func @turned(%x: memref<64xf32> {mma.align = 16 : i64}) kernel {
    %c0 = arith.constant 0 : index
    %rows = memref.reinterpret_cast %x to offset: [0], sizes: [8, 8], strides: [8, 1] : memref<64xf32> to memref<8x8xf32>
    %t = gpu.thread_id x
    %v = vector.load %rows[%t, %c0] : memref<8x8xf32>, vector<2x4xf32>
    %w = vector.transpose %v, [1, 0] : vector<2x4xf32> to vector<4x2xf32>
    %n = arith.negf %w : vector<4x2xf32>
    %flat = vector.shape_cast %n : vector<4x2xf32> to vector<8xf32>
    vector.store %flat, %x[%c0] : memref<64xf32>, vector<8xf32>
    gpu.return
  }

  // What may lie outside is read under a condition, and a sum keeps its order.
  // CHECK-LABEL:   @edge
  // CHECK-COUNT-2: scf.if %{{.*}} -> (vector<1xf32>)
  // CHECK-COUNT-2: arith.addf %{{.*}} : vector<1xf32>
  // CHECK-NOT:     vector.reduction
  gpu.func @edge(%x: memref<5xf32>, %pad: f32) kernel {
    %t = gpu.thread_id x
    %v = vector.transfer_read %x[%t], %pad : memref<5xf32>, vector<2xf32>
    %s = vector.reduction <add>, %v, %pad : vector<2xf32> into f32
    memref.store %s, %x[%t] : memref<5xf32>
    gpu.return
  }

  // The core stays as it is.
  // CHECK-LABEL: @core
  // CHECK-NEXT:  %t = gpu.thread_id x
  // CHECK-NEXT:  %v = vector.load %x[%t] : memref<?xi8>, vector<3xi8>
  // CHECK-NEXT:  %e = vector.extract %v[2] : i8 from vector<3xi8>
  // CHECK-NEXT:  memref.store %e, %x[%t] : memref<?xi8>
  // CHECK-NEXT:  gpu.return
  gpu.func @core(%x: memref<?xi8>) kernel {
    %t = gpu.thread_id x
    %v = vector.load %x[%t] : memref<?xi8>, vector<3xi8>
    %e = vector.extract %v[2] : i8 from vector<3xi8>
    memref.store %e, %x[%t] : memref<?xi8>
    gpu.return
  }
}
