// RUN: XDSL_ROUNDTRIP

// CHECK: "memref.global"() <{sym_visibility = "private", constant, sym_name = "table", type = memref<2xf32>, initial_value = dense<[1.000000e+00, 2.000000e+00]> : tensor<2xf32>, alignment = 64 : i64}>
memref.global "private" constant @table : memref<2xf32> = dense<[1.0, 2.0]> {alignment = 64}
// CHECK: "memref.global"() <{sym_name = "elsewhere", type = memref<2xf32>}>
memref.global @elsewhere : memref<2xf32>
// CHECK: "memref.global"() <{sym_name = "blank", type = memref<2xf32>, initial_value}>
memref.global @blank : memref<2xf32> = uninitialized

func.func @all(%m: memref<4x?xf32>, %n: memref<4x8xf32>, %u: memref<*xf32>, %i: index) {
  // CHECK: %x = memref.load %m[%i, %i] {alignment = 16 : i64} : memref<4x?xf32>
  %x = memref.load %m[%i, %i] {alignment = 16} : memref<4x?xf32>
  // CHECK: memref.store %x, %m[%i, %i] {{.*}}alignment = 8 : i64
  memref.store %x, %m[%i, %i] {alignment = 8, nontemporal = true} : memref<4x?xf32>
  // CHECK: %old = "memref.atomic_rmw"(%x, %m, %i, %i) <{kind = 5 : i64}>
  %old = memref.atomic_rmw maxnumf %x, %m[%i, %i] : (f32, memref<4x?xf32>) -> f32
  // CHECK: %vague = "memref.cast"(%n) : (memref<4x8xf32>) -> memref<?x8xf32>
  %vague = memref.cast %n : memref<4x8xf32> to memref<?x8xf32>
  // CHECK: %far = "memref.memory_space_cast"(%n)
  %far = memref.memory_space_cast %n : memref<4x8xf32> to memref<4x8xf32, 1>
  // CHECK: "memref.copy"(%m, %n) {note} : (memref<4x?xf32>, memref<4x8xf32>) -> ()
  memref.copy %m, %n {note} : memref<4x?xf32> to memref<4x8xf32>
  // CHECK: %rank = "memref.rank"(%u) : (memref<*xf32>) -> index
  %rank = memref.rank %u : memref<*xf32>
  // CHECK: %address = "memref.extract_aligned_pointer_as_index"(%n)
  %address = memref.extract_aligned_pointer_as_index %n : memref<4x8xf32> -> index
  // CHECK: %turned = memref.transpose %m (d0, d1) -> (d1, d0) : memref<4x?xf32> to memref<?x4xf32, strided<[1, ?]>>
  %turned = memref.transpose %m (i, j) -> (j, i) : memref<4x?xf32> to memref<?x4xf32, strided<[1, ?]>>
  return
}
