// Each function runs on small whole numbers, in the interpreter and in MLIR's CPU back end.

func.func @rearrange(%v: vector<2x3x4xi32>, %row: vector<3x1xi32>) -> (vector<4x2x3xi32>, vector<6x4xi32>, vector<2x3x4xi32>, vector<2x3x8xi32>, vector<2x3x2xi32>, vector<3x3x4xi32>) {
  %0 = vector.transpose %v, [2, 0, 1] : vector<2x3x4xi32> to vector<4x2x3xi32>
  %1 = vector.shape_cast %v : vector<2x3x4xi32> to vector<6x4xi32>
  %2 = vector.broadcast %row : vector<3x1xi32> to vector<2x3x4xi32>
  %3 = vector.interleave %v, %2 : vector<2x3x4xi32> -> vector<2x3x8xi32>
  %even, %odd = vector.deinterleave %v : vector<2x3x4xi32> -> vector<2x3x2xi32>
  %4 = vector.shuffle %v, %2 [3, 1, 0] : vector<2x3x4xi32>, vector<2x3x4xi32>
  return %0, %1, %2, %3, %odd, %4 : vector<4x2x3xi32>, vector<6x4xi32>, vector<2x3x4xi32>, vector<2x3x8xi32>, vector<2x3x2xi32>, vector<3x3x4xi32>
}

func.func @parts(%v: vector<3x4x5xf32>, %w: vector<2x2xf32>) -> (vector<2x2x5xf32>, vector<3x4x5xf32>, vector<3x4x5xf32>, vector<2x2xf32>, vector<f32>) {
  %c3 = arith.constant 3 : index
  %0 = vector.extract_strided_slice %v {offsets = [1, 2], sizes = [2, 2], strides = [1, 1]} : vector<3x4x5xf32> to vector<2x2x5xf32>
  %1 = vector.insert_strided_slice %w, %v {offsets = [2, 1, 3], strides = [1, 1]} : vector<2x2xf32> into vector<3x4x5xf32>
  %e = vector.extract %v[2, 1, %c3] : f32 from vector<3x4x5xf32>
  %2 = vector.insert %e, %v[0, 3, %c3] : f32 into vector<3x4x5xf32>
  %s:4 = vector.to_elements %w : vector<2x2xf32>
  %3 = vector.from_elements %s#3, %e, %s#0, %s#1 : vector<2x2xf32>
  %4 = vector.broadcast %e : f32 to vector<f32>
  return %0, %1, %2, %3, %4 : vector<2x2x5xf32>, vector<3x4x5xf32>, vector<3x4x5xf32>, vector<2x2xf32>, vector<f32>
}

func.func @bits(%v: vector<2x8xi8>, %flags: vector<16xi1>) -> (vector<2x2xi32>, vector<2xi8>, vector<2x16xi32>, vector<2x16xi32>) {
  %0 = vector.bitcast %v : vector<2x8xi8> to vector<2x2xi32>
  %1 = vector.bitcast %flags : vector<16xi1> to vector<2xi8>
  %nibbles = vector.bitcast %v : vector<2x8xi8> to vector<2x16xi4>
  %squares = arith.muli %nibbles, %nibbles : vector<2x16xi4>
  %2 = arith.extsi %squares : vector<2x16xi4> to vector<2x16xi32>
  %3 = arith.extui %nibbles : vector<2x16xi4> to vector<2x16xi32>
  return %0, %1, %2, %3 : vector<2x2xi32>, vector<2xi8>, vector<2x16xi32>, vector<2x16xi32>
}

func.func @masks() -> (vector<3x4xi1>, vector<3x4xi1>, vector<5xi32>) {
  %c2 = arith.constant 2 : index
  %c9 = arith.constant 9 : index
  %0 = vector.create_mask %c2, %c9 : vector<3x4xi1>
  %1 = vector.constant_mask [1, 3] : vector<3x4xi1>
  %steps = vector.step : vector<5xindex>
  %2 = arith.index_cast %steps : vector<5xindex> to vector<5xi32>
  return %0, %1, %2 : vector<3x4xi1>, vector<3x4xi1>, vector<5xi32>
}

func.func @batched_contraction(%a: vector<3x2x4xf16>, %b: vector<2x5x4xf16>, %c: vector<2x5x3xf32>) -> vector<2x5x3xf32> {
  %x = arith.extf %a : vector<3x2x4xf16> to vector<3x2x4xf32>
  %y = arith.extf %b : vector<2x5x4xf16> to vector<2x5x4xf32>
  %0 = vector.contract {indexing_maps = [affine_map<(b, m, n, k) -> (m, b, k)>, affine_map<(b, m, n, k) -> (b, n, k)>, affine_map<(b, m, n, k) -> (b, n, m)>], iterator_types = ["parallel", "parallel", "parallel", "reduction"]} %x, %y, %c : vector<3x2x4xf32>, vector<2x5x4xf32> into vector<2x5x3xf32>
  return %0 : vector<2x5x3xf32>
}

func.func @outer_products(%a: vector<3xi32>, %b: vector<4xi32>, %c: vector<3x4xi32>, %mask: vector<3x4xi1>) -> (vector<3x4xi32>, vector<3x4xi32>, vector<3xi32>) {
  %0 = vector.outerproduct %a, %b, %c {kind = #vector.kind<minui>} : vector<3xi32>, vector<4xi32>
  %1 = vector.mask %mask { vector.outerproduct %a, %b, %c : vector<3xi32>, vector<4xi32> } : vector<3x4xi1> -> vector<3x4xi32>
  %s = vector.extract %b[1] : i32 from vector<4xi32>
  %2 = vector.outerproduct %a, %s, %a : vector<3xi32>, i32
  return %0, %1, %2 : vector<3x4xi32>, vector<3x4xi32>, vector<3xi32>
}

func.func @scans(%v: vector<3x4xi32>, %first: vector<3xi32>) -> (vector<3x4xi32>, vector<3xi32>, vector<3x4xi32>, vector<3xi32>) {
  %0:2 = vector.scan <add>, %v, %first {inclusive = true, reduction_dim = 1 : i64} : vector<3x4xi32>, vector<3xi32>
  %1:2 = vector.scan <mul>, %v, %first {inclusive = false, reduction_dim = 1 : i64} : vector<3x4xi32>, vector<3xi32>
  return %0#0, %0#1, %1#0, %1#1 : vector<3x4xi32>, vector<3xi32>, vector<3x4xi32>, vector<3xi32>
}

func.func @transfers(%m: memref<4x5x6xf32>, %out: memref<4x5xf32>, %mask: vector<3x4xi1>) -> (vector<4x3xf32>, vector<2x3x4xf32>, vector<f32>) {
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %pad = arith.constant 99.0 : f32
  %0 = vector.transfer_read %m[%c1, %c3, %c3], %pad, %mask {permutation_map = affine_map<(a, b, c) -> (c, b)>} : memref<4x5x6xf32>, vector<4x3xf32>
  %1 = vector.transfer_read %m[%c2, %c1, %c3], %pad {in_bounds = [true, false, false], permutation_map = affine_map<(a, b, c) -> (0, a, c)>} : memref<4x5x6xf32>, vector<2x3x4xf32>
  %2 = vector.transfer_read %m[%c2, %c1, %c3], %pad : memref<4x5x6xf32>, vector<f32>
  vector.mask %mask { vector.transfer_write %0, %out[%c2, %c2] {permutation_map = affine_map<(a, b) -> (b, a)>} : vector<4x3xf32>, memref<4x5xf32> } : vector<3x4xi1>
  return %0, %1, %2 : vector<4x3xf32>, vector<2x3x4xf32>, vector<f32>
}

func.func @rotated_mask(%m: memref<2x3x4xi32>, %mask: vector<2x3x4xi1>) -> vector<3x4x2xi32> {
  %c0 = arith.constant 0 : index
  %pad = arith.constant 99 : i32
  %0 = vector.transfer_read %m[%c0, %c0, %c0], %pad, %mask {permutation_map = affine_map<(a, b, c) -> (b, c, a)>} : memref<2x3x4xi32>, vector<3x4x2xi32>
  return %0 : vector<3x4x2xi32>
}

func.func @accesses(%m: memref<4x8xi32>, %mask: vector<4xi1>, %other: vector<4xi32>) -> (vector<4xi32>, vector<4xi32>, vector<4xi32>, vector<4xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c3 = arith.constant 3 : index
  %at = arith.constant dense<[5, 0, 11, 2]> : vector<4xi32>
  %0 = vector.load %m[%c1, %c3] : memref<4x8xi32>, vector<4xi32>
  %1 = vector.maskedload %m[%c2, %c1], %mask, %other : memref<4x8xi32>, vector<4xi1>, vector<4xi32> into vector<4xi32>
  %2 = vector.expandload %m[%c0, %c2], %mask, %other : memref<4x8xi32>, vector<4xi1>, vector<4xi32> into vector<4xi32>
  %3 = vector.gather %m[%c1, %c1] [%at], %mask, %other : memref<4x8xi32>, vector<4xi32>, vector<4xi1>, vector<4xi32> into vector<4xi32>
  vector.store %3, %m[%c0, %c0] : memref<4x8xi32>, vector<4xi32>
  vector.maskedstore %m[%c3, %c3], %mask, %0 : memref<4x8xi32>, vector<4xi1>, vector<4xi32>
  vector.compressstore %m[%c1, %c0], %mask, %1 : memref<4x8xi32>, vector<4xi1>, vector<4xi32>
  vector.scatter %m[%c1, %c3] [%at], %mask, %2 : memref<4x8xi32>, vector<4xi32>, vector<4xi1>, vector<4xi32>
  return %0, %1, %2, %3 : vector<4xi32>, vector<4xi32>, vector<4xi32>, vector<4xi32>
}

func.func @views(%m: memref<4x6xi32>, %a: memref<2xi32>, %b: memref<2x2x3xi32>, %c: memref<3x2xi32>, %d: memref<2xi32>, %bytes: memref<16xi8>) {
  %c4 = arith.constant 4 : index
  %column = memref.subview %m[1, 2] [2, 1] [2, 1] : memref<4x6xi32> to memref<2xi32, strided<[12], offset: 8>>
  "memref.copy"(%column, %a) : (memref<2xi32, strided<[12], offset: 8>>, memref<2xi32>) -> ()
  %rows = memref.subview %m[1, 0] [2, 6] [1, 1] : memref<4x6xi32> to memref<2x6xi32, strided<[6, 1], offset: 6>>
  %flat = memref.collapse_shape %rows [[0, 1]] : memref<2x6xi32, strided<[6, 1], offset: 6>> into memref<12xi32, strided<[1], offset: 6>>
  %cube = memref.expand_shape %flat [[0, 1, 2]] output_shape [2, 2, 3] : memref<12xi32, strided<[1], offset: 6>> into memref<2x2x3xi32, strided<[6, 3, 1], offset: 6>>
  "memref.copy"(%cube, %b) : (memref<2x2x3xi32, strided<[6, 3, 1], offset: 6>>, memref<2x2x3xi32>) -> ()
  %turned = memref.reinterpret_cast %rows to offset: [1], sizes: [3, 2], strides: [2, 7] : memref<2x6xi32, strided<[6, 1], offset: 6>> to memref<3x2xi32, strided<[2, 7], offset: 1>>
  "memref.copy"(%turned, %c) : (memref<3x2xi32, strided<[2, 7], offset: 1>>, memref<3x2xi32>) -> ()
  %words = memref.view %bytes[%c4][] : memref<16xi8> to memref<2xi32>
  "memref.copy"(%words, %d) : (memref<2xi32>, memref<2xi32>) -> ()
  return
}

func.func @loops(%m: memref<8xi32>) {
  %c0 = arith.constant 0 : index
  %c1 = arith.constant 1 : index
  %c2 = arith.constant 2 : index
  %c8 = arith.constant 8 : index
  %zero = arith.constant 0 : i32
  %low = arith.constant 120 : i8
  %high = arith.constant 140 : i8
  %seven = arith.constant 7 : i8
  %sum = scf.for unsigned %i = %low to %high step %seven iter_args(%s = %zero) -> (i32) : i8 {
    %wide = arith.extui %i : i8 to i32
    %next = arith.addi %s, %wide : i32
    scf.yield %next : i32
  }
  %total = "scf.parallel"(%c1, %c8, %c2, %sum) <{operandSegmentSizes = array<i32: 1, 1, 1, 1>}> ({
  ^bb0(%i: index):
    %x = memref.load %m[%i] : memref<8xi32>
    scf.reduce(%x : i32) {
    ^bb0(%p: i32, %q: i32):
      %r = arith.addi %p, %q : i32
      scf.reduce.return %r : i32
    }
  }) : (index, index, index, i32) -> i32
  %last = scf.while (%i = %c0) : (index) -> index {
    %more = arith.cmpi ult, %i, %c8 : index
    scf.condition(%more) %i : index
  } do {
  ^bb0(%i: index):
    %j = affine.apply affine_map<(d) -> ((d - 5) mod 8)>(%i)
    %x = memref.load %m[%j] : memref<8xi32>
    %negative = arith.cmpi slt, %x, %zero : i32
    scf.if %negative {
      memref.store %total, %m[%j] : memref<8xi32>
    }
    %next = arith.addi %i, %c2 : index
    scf.yield %next : index
  }
  return
}

func.func @tensors(%t: tensor<4x6xf32>) -> (tensor<2xf32>, tensor<4x6xf32>, tensor<5x9xf32>, tensor<4x12xf32>, tensor<2x2x6xf32>) {
  %0 = tensor.extract_slice %t[1, 4] [2, 1] [2, 1] : tensor<4x6xf32> to tensor<2xf32>
  %1 = tensor.insert_slice %0 into %t[3, 1] [1, 2] [1, 3] : tensor<2xf32> into tensor<4x6xf32>
  %2 = tensor.pad %t low[1, 2] high[0, 1] {
  ^bb0(%i: index, %j: index):
    %whole = arith.index_cast %j : index to i32
    %x = arith.sitofp %whole : i32 to f32
    tensor.yield %x : f32
  } : tensor<4x6xf32> to tensor<5x9xf32>
  %3 = tensor.concat dim(1) %t, %1 : (tensor<4x6xf32>, tensor<4x6xf32>) -> tensor<4x12xf32>
  %4 = tensor.expand_shape %t [[0, 1], [2]] output_shape [2, 2, 6] : tensor<4x6xf32> into tensor<2x2x6xf32>
  return %0, %1, %2, %3, %4 : tensor<2xf32>, tensor<4x6xf32>, tensor<5x9xf32>, tensor<4x12xf32>, tensor<2x2x6xf32>
}

func.func @windows(%image: memref<1x7x8x2xi8>, %filter: memref<2x3x2x3xi8>, %out: memref<1x3x4x3xi32>, %window: memref<2x2xi32>, %pooled: memref<1x2x3x3xi32>) {
  linalg.conv_2d_nhwc_hwcf {strides = dense<[2, 1]> : tensor<2xi64>, dilations = dense<[1, 2]> : tensor<2xi64>} ins(%image, %filter : memref<1x7x8x2xi8>, memref<2x3x2x3xi8>) outs(%out : memref<1x3x4x3xi32>)
  linalg.pooling_nhwc_max {strides = dense<1> : tensor<2xi64>, dilations = dense<1> : tensor<2xi64>} ins(%out, %window : memref<1x3x4x3xi32>, memref<2x2xi32>) outs(%pooled : memref<1x2x3x3xi32>)
  return
}

func.func @products(%a: memref<2x3x4xi8>, %b: memref<2x4x5xi8>, %c: memref<2x3x5xi32>, %p: memref<3x3xi1>, %q: memref<3x3xi1>, %v: memref<5xf32>, %s: memref<f32>) {
  linalg.batch_matmul {cast = #linalg.type_fn<cast_unsigned>} ins(%a, %b : memref<2x3x4xi8>, memref<2x4x5xi8>) outs(%c : memref<2x3x5xi32>)
  linalg.matmul ins(%p, %p : memref<3x3xi1>, memref<3x3xi1>) outs(%q : memref<3x3xi1>)
  linalg.dot ins(%v, %v : memref<5xf32>, memref<5xf32>) outs(%s : memref<f32>)
  return
}

func.func @order_matters(%x: memref<3x5xi32>, %best: memref<3xi32>, %at: memref<3xi32>, %square: memref<3x3xi32>, %sums: memref<7xi32>) {
  linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i)>, affine_map<(i, j) -> (i)>], iterator_types = ["parallel", "reduction"]} ins(%x : memref<3x5xi32>) outs(%best, %at : memref<3xi32>, memref<3xi32>) {
  ^bb0(%e: i32, %b: i32, %a: i32):
    %j = linalg.index 1 : index
    %column = arith.index_cast %j : index to i32
    %wins = arith.cmpi sgt, %e, %b : i32
    %value = arith.select %wins, %e, %b : i32
    %place = arith.select %wins, %column, %a : i32
    linalg.yield %value, %place : i32, i32
  }
  linalg.transpose ins(%square : memref<3x3xi32>) outs(%square : memref<3x3xi32>) permutation = [1, 0]
  linalg.generic {indexing_maps = [affine_map<(i, j) -> (i, j)>, affine_map<(i, j) -> (i + j)>], iterator_types = ["reduction", "reduction"]} ins(%x : memref<3x5xi32>) outs(%sums : memref<7xi32>) {
  ^bb0(%e: i32, %s: i32):
    %next = arith.subi %e, %s : i32
    linalg.yield %next : i32
  }
  return
}

func.func @odd_maps(%x: tensor<3x4xf32>, %table: tensor<8xf32>, %out: tensor<12xf32>, %rows: tensor<3xf32>) -> (tensor<12xf32>, tensor<3xf32>) {
  %0 = linalg.generic {indexing_maps = [affine_map<(i) -> (i mod 3, i floordiv 3)>, affine_map<(i) -> (i)>], iterator_types = ["parallel"]} ins(%x : tensor<3x4xf32>) outs(%out : tensor<12xf32>) {
  ^bb0(%e: f32, %unused: f32):
    %i = linalg.index 0 : index
    %j = affine.apply affine_map<(i) -> (i ceildiv 2)>(%i)
    %looked_up = tensor.extract %table[%j] : tensor<8xf32>
    %sum = arith.addf %e, %looked_up : f32
    linalg.yield %sum : f32
  } -> tensor<12xf32>
  %1 = linalg.reduce { arith.minimumf } ins(%x : tensor<3x4xf32>) outs(%rows : tensor<3xf32>) dimensions = [1]
  return %0, %1 : tensor<12xf32>, tensor<3xf32>
}

func.func @transposed_view(%x: memref<2x3x4xi32>, %y: memref<4x2x3xi32>) {
  %view = memref.transpose %x (i, j, k) -> (k, i, j) : memref<2x3x4xi32> to memref<4x2x3xi32, strided<[1, 12, 4]>>
  linalg.copy ins(%view : memref<4x2x3xi32, strided<[1, 12, 4]>>) outs(%y : memref<4x2x3xi32>)
  return
}
