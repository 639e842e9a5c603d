// RUN: XDSL_ROUNDTRIP

// CHECK-LABEL: @arithmetic
func.func @arithmetic(%v: vector<3xf32>, %s: vector<[2]xf32>, %m: vector<3x5xf32>, %h: vector<3x5xf16>, %x: f32, %mask: vector<3xi1>) {
  // CHECK: %contract = vector.contract {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0)>], iterator_types = ["parallel", "reduction"], kind = #vector.kind<maxnumf>} %h, %h, %v : vector<3x5xf16>, vector<3x5xf16> into vector<3xf32>
  %contract = vector.contract {indexing_maps = [affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0, d1)>, affine_map<(d0, d1) -> (d0)>], iterator_types = ["parallel", "reduction"], kind = #vector.kind<maxnumf>} %h, %h, %v : vector<3x5xf16>, vector<3x5xf16> into vector<3xf32>
  // CHECK: %reduction = vector.reduction <mul>, %v, %x fastmath<reassoc> : vector<3xf32> into f32
  %reduction = vector.reduction <mul>, %v, %x fastmath<reassoc> : vector<3xf32> into f32
  // CHECK: %multi = vector.multi_reduction <add>, %m, %v [1] : vector<3x5xf32> to vector<3xf32>
  %multi = vector.multi_reduction <add>, %m, %v [1] : vector<3x5xf32> to vector<3xf32>
  // CHECK: %outer = vector.outerproduct %v, %s : vector<3xf32>, vector<[2]xf32>
  %outer = vector.outerproduct %v, %s : vector<3xf32>, vector<[2]xf32>
  // CHECK: %axpy = vector.outerproduct %v, %x, %v {kind = #vector.kind<minimumf>} : vector<3xf32>, f32
  %axpy = vector.outerproduct %v, %x, %v {kind = #vector.kind<minimumf>} : vector<3xf32>, f32
  // CHECK: %scan, %last = vector.scan <add>, %m, %v {inclusive = true, reduction_dim = 1 : i64} : vector<3x5xf32>, vector<3xf32>
  %scan, %last = vector.scan <add>, %m, %v {inclusive = true, reduction_dim = 1 : i64} : vector<3x5xf32>, vector<3xf32>
  // CHECK: %fma = vector.fma %v, %v, %v : vector<3xf32>
  %fma = vector.fma %v, %v, %v : vector<3xf32>
  // CHECK: %masked = vector.mask %mask { vector.reduction <add>, %v : vector<3xf32> into f32 } : vector<3xi1> -> f32
  %masked = vector.mask %mask { vector.reduction <add>, %v : vector<3xf32> into f32 } : vector<3xi1> -> f32
  func.return
}

// CHECK-LABEL: @shapes
func.func @shapes(%v: vector<6xi16>, %s: vector<[4]xi16>, %m: vector<3x6xi16>, %z: vector<i16>, %x: i16, %i: index) {
  // CHECK: %broadcast = vector.broadcast %v : vector<6xi16> to vector<[2]x6xi16>
  %broadcast = vector.broadcast %v : vector<6xi16> to vector<[2]x6xi16>
  // CHECK: %cast = vector.shape_cast %m : vector<3x6xi16> to vector<2x9xi16>
  %cast = vector.shape_cast %m : vector<3x6xi16> to vector<2x9xi16>
  // CHECK: %transpose = vector.transpose %m, [1, 0] : vector<3x6xi16> to vector<6x3xi16>
  %transpose = vector.transpose %m, [1, 0] : vector<3x6xi16> to vector<6x3xi16>
  // CHECK: %bitcast = vector.bitcast %m : vector<3x6xi16> to vector<3x3xf32>
  %bitcast = vector.bitcast %m : vector<3x6xi16> to vector<3x3xf32>
  // CHECK: %shuffle = vector.shuffle %v, %v [11, -1, 0] : vector<6xi16>, vector<6xi16>
  %shuffle = vector.shuffle %v, %v [11, -1, 0] : vector<6xi16>, vector<6xi16>
  // CHECK: %interleave = vector.interleave %z, %z : vector<i16> -> vector<2xi16>
  %interleave = vector.interleave %z, %z : vector<i16> -> vector<2xi16>
  // CHECK: %even, %odd = vector.deinterleave %s : vector<[4]xi16> -> vector<[2]xi16>
  %even, %odd = vector.deinterleave %s : vector<[4]xi16> -> vector<[2]xi16>
  // CHECK: %extract = vector.extract %m[%i, 5] : i16 from vector<3x6xi16>
  %extract = vector.extract %m[%i, 5] : i16 from vector<3x6xi16>
  // CHECK: %only = vector.extract %z[] : i16 from vector<i16>
  %only = vector.extract %z[] : i16 from vector<i16>
  // CHECK: %insert = vector.insert %v, %m [2] : vector<6xi16> into vector<3x6xi16>
  %insert = vector.insert %v, %m[2] : vector<6xi16> into vector<3x6xi16>
  // CHECK: %slice = vector.extract_strided_slice %m {offsets = [1 : i64], sizes = [2 : i64], strides = [1 : i64]} : vector<3x6xi16> to vector<2x6xi16>
  %slice = vector.extract_strided_slice %m {offsets = [1 : i64], sizes = [2 : i64], strides = [1 : i64]} : vector<3x6xi16> to vector<2x6xi16>
  // CHECK: %patched = vector.insert_strided_slice %interleave, %m {offsets = [2 : i64, 4 : i64], strides = [1 : i64]} : vector<2xi16> into vector<3x6xi16>
  %patched = vector.insert_strided_slice %interleave, %m {offsets = [2 : i64, 4 : i64], strides = [1 : i64]} : vector<2xi16> into vector<3x6xi16>
  // CHECK: %run = vector.scalable.extract %s[2] : vector<2xi16> from vector<[4]xi16>
  %run = vector.scalable.extract %s[2] : vector<2xi16> from vector<[4]xi16>
  // CHECK: %whole = vector.scalable.insert %run, %s[2] : vector<2xi16> into vector<[4]xi16>
  %whole = vector.scalable.insert %run, %s[2] : vector<2xi16> into vector<[4]xi16>
  // CHECK: %built = vector.from_elements %x, %x : vector<1x2xi16>
  %built = vector.from_elements %x, %x : vector<1x2xi16>
  // CHECK: %first, %second = vector.to_elements %built : vector<1x2xi16>
  %first, %second = vector.to_elements %built : vector<1x2xi16>
  // CHECK: %step = vector.step : vector<[3]xindex>
  %step = vector.step : vector<[3]xindex>
  // CHECK: %vscale = vector.vscale
  %vscale = vector.vscale
  // CHECK: %box = vector.create_mask %i, %i : vector<3x[2]xi1>
  %box = vector.create_mask %i, %i : vector<3x[2]xi1>
  // CHECK: %known = vector.constant_mask [2, 1] : vector<3x2xi1>
  %known = vector.constant_mask [2, 1] : vector<3x2xi1>
  func.return
}

// CHECK-LABEL: @memory
func.func @memory(%m: memref<?x9xf32>, %t: tensor<7x9xf32>, %rows: memref<7xvector<3xf32>>, %v: vector<3xf32>, %mask: vector<3xi1>, %at: vector<3xi32>, %x: f32, %i: index) {
  // CHECK: %load = vector.load %m[%i, %i] {alignment = 16 : i64} : memref<?x9xf32>, vector<2x3xf32>
  %load = vector.load %m[%i, %i] {alignment = 16 : i64} : memref<?x9xf32>, vector<2x3xf32>
  // CHECK: vector.store %v, %rows[%i] : memref<7xvector<3xf32>>, vector<3xf32>
  vector.store %v, %rows[%i] : memref<7xvector<3xf32>>, vector<3xf32>
  // CHECK: %some = vector.maskedload %m[%i, %i], %mask, %v : memref<?x9xf32>, vector<3xi1>, vector<3xf32> into vector<3xf32>
  %some = vector.maskedload %m[%i, %i], %mask, %v : memref<?x9xf32>, vector<3xi1>, vector<3xf32> into vector<3xf32>
  // CHECK: vector.maskedstore %m[%i, %i], %mask, %v : memref<?x9xf32>, vector<3xi1>, vector<3xf32>
  vector.maskedstore %m[%i, %i], %mask, %v : memref<?x9xf32>, vector<3xi1>, vector<3xf32>
  // CHECK: %spread = vector.expandload %m[%i, %i], %mask, %v : memref<?x9xf32>, vector<3xi1>, vector<3xf32> into vector<3xf32>
  %spread = vector.expandload %m[%i, %i], %mask, %v : memref<?x9xf32>, vector<3xi1>, vector<3xf32> into vector<3xf32>
  // CHECK: vector.compressstore %m[%i, %i], %mask, %v : memref<?x9xf32>, vector<3xi1>, vector<3xf32>
  vector.compressstore %m[%i, %i], %mask, %v : memref<?x9xf32>, vector<3xi1>, vector<3xf32>
  // CHECK: %gather = vector.gather %t[%i, %i] [%at], %mask, %v : tensor<7x9xf32>, vector<3xi32>, vector<3xi1>, vector<3xf32> into vector<3xf32>
  %gather = vector.gather %t[%i, %i] [%at], %mask, %v : tensor<7x9xf32>, vector<3xi32>, vector<3xi1>, vector<3xf32> into vector<3xf32>
  // CHECK: vector.scatter %m[%i, %i] [%at], %mask, %v : memref<?x9xf32>, vector<3xi32>, vector<3xi1>, vector<3xf32>
  vector.scatter %m[%i, %i] [%at], %mask, %v : memref<?x9xf32>, vector<3xi32>, vector<3xi1>, vector<3xf32>
  // CHECK: %read = vector.transfer_read %m[%i, %i], %x, %mask {in_bounds = [true, false], permutation_map = affine_map<(d0, d1) -> (0, d0)>} : memref<?x9xf32>, vector<5x3xf32>
  %read = vector.transfer_read %m[%i, %i], %x, %mask {in_bounds = [true, false], permutation_map = affine_map<(d0, d1) -> (0, d0)>} : memref<?x9xf32>, vector<5x3xf32>
  // CHECK: %written = vector.transfer_write %v, %t[%i, %i] : vector<3xf32>, tensor<7x9xf32>
  %written = vector.transfer_write %v, %t[%i, %i] : vector<3xf32>, tensor<7x9xf32>
  // CHECK: vector.mask %mask { vector.transfer_write %v, %m[%i, %i] : vector<3xf32>, memref<?x9xf32> } : vector<3xi1>
  vector.mask %mask { vector.transfer_write %v, %m[%i, %i] : vector<3xf32>, memref<?x9xf32> } : vector<3xi1>
  // CHECK: %view = vector.type_cast %rows : memref<7xvector<3xf32>> to memref<vector<7x3xf32>>
  %view = vector.type_cast %rows : memref<7xvector<3xf32>> to memref<vector<7x3xf32>>
  // CHECK: "vector.print"(%v) <{punctuation = #vector.punctuation<comma>}> : (vector<3xf32>) -> ()
  vector.print %v : vector<3xf32> punctuation <comma>
  func.return
}
