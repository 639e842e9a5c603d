// The ops that we replace, as stock xDSL reads them.
"memref.global"() <{sym_name = "g", type = memref<2xi32>, initial_value = dense<[1, 2]> : tensor<2xi32>, sym_visibility = "private"}> : () -> ()

func.func @scalars(%i: i32, %f: f32, %n: index, %m: memref<4x8xf32>) {
  %zero = arith.constant 0 : i32
  %one = arith.constant 1 : i32
  %three = arith.constant 3 : i32
  %a = arith.extsi %i : i32 to i64
  %b = arith.extui %i : i32 to i64
  %c = arith.trunci %i : i32 to i8
  %d = arith.extf %f : f32 to f64
  %e = arith.truncf %f : f32 to f16
  %g = arith.index_cast %i : i32 to index
  %h = arith.fptosi %f : f32 to i32
  %j = arith.sitofp %i : i32 to f32
  %k = arith.cmpi sle, %i, %i : i32
  %l = arith.cmpf olt, %f, %j fastmath<fast> : f32
  %o = arith.select %k, %i, %h : i32
  %p = arith.divsi %i, %one : i32
  %q = arith.divui %i, %one : i32
  %r = arith.shrsi %i, %zero : i32
  %s = arith.shrui %i, %three : i32
  %t = arith.remui %i, %three : i32
  %u = scf.for %x = %zero to %three step %one iter_args(%y = %f) -> (f32) : i32 {
    %z = math.exp %y : f32
    scf.yield %z : f32
  }
  %v = scf.if %l -> (f32) {
    %w = memref.load %m[%n, %g] : memref<4x8xf32>
    scf.yield %w : f32
  } else {
    memref.store %u, %m[%n, %g] {nontemporal = true} : memref<4x8xf32>
    scf.yield %u : f32
  }
  "test.op"(%a, %b, %c, %d, %e, %o, %p, %q, %r, %s, %t, %v) : (i64, i64, i8, f64, f16, i32, i32, i32, i32, i32, i32, f32) -> ()
  func.return
}

func.func @vectors(%v: vector<4xf32>, %f: f32, %n: index) {
  %m = memref.alloca() : memref<4x8xf32>
  %mask = vector.create_mask %n : vector<4xi1>
  %a = vector.load %m[%n, %n] : memref<4x8xf32>, vector<4xf32>
  %b = vector.maskedload %m[%n, %n], %mask, %v : memref<4x8xf32>, vector<4xi1>, vector<4xf32> into vector<4xf32>
  %c = vector.broadcast %f : f32 to vector<4xf32>
  %d = vector.fma %a, %b, %c : vector<4xf32>
  %e = vector.extract %d[%n] : f32 from vector<4xf32>
  %g = vector.insert %e, %v [1] : f32 into vector<4xf32>
  %h = vector.shuffle %g, %v [0, 7] : vector<4xf32>, vector<4xf32>
  %i = vector.bitcast %h : vector<2xf32> to vector<4xi16>
  %j = vector.reduction <add>, %g, %f : vector<4xf32> into f32
  %k = vector.transfer_read %m[%n, %n], %j {in_bounds = [true], permutation_map = affine_map<(d0, d1) -> (d0)>} : memref<4x8xf32>, vector<4xf32>
  vector.transfer_write %k, %m[%n, %n] : vector<4xf32>, memref<4x8xf32>
  vector.store %k, %m[%n, %n] : memref<4x8xf32>, vector<4xf32>
  vector.maskedstore %m[%n, %n], %mask, %k : memref<4x8xf32>, vector<4xi1>, vector<4xf32>
  "vector.print"(%i) : (vector<4xi16>) -> ()
  %l = "memref.cast"(%m) : (memref<4x8xf32>) -> memref<?x8xf32>
  %o = "memref.rank"(%l) : (memref<?x8xf32>) -> index
  "memref.copy"(%m, %m) : (memref<4x8xf32>, memref<4x8xf32>) -> ()
  "test.op"(%o) : (index) -> ()
  func.return
}
