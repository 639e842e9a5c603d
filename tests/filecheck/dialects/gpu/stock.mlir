// RUN: xdsl-opt %s | filecheck %s
// RUN: xdsl-opt %s -p cse,dce | filecheck %s --check-prefix=EFFECTS

// Stock xDSL's spellings are read, and printed as they were.
// CHECK:      "gpu.module"() <{sym_name = "device"}> ({
// CHECK-NEXT:   "gpu.func"() <{function_type = () -> (), kernel}> ({
// CHECK-NEXT:     %x = "gpu.thread_id"() <{dimension = #gpu<dim x>}> : () -> index
// CHECK-NEXT:     "gpu.barrier"() : () -> ()
// CHECK-NEXT:     "gpu.return"() : () -> ()
// CHECK-NEXT:   }) {sym_name = "old", gpu.known_block_size = array<i32: 32, 1, 1>} : () -> ()
// EFFECTS-NOT: gpu.thread_id
// EFFECTS:     gpu.barrier
"gpu.module"() <{sym_name = "device"}> ({
  "gpu.func"() <{function_type = () -> (), kernel}> ({
    %x = "gpu.thread_id"() <{dimension = #gpu<dim x>}> : () -> index
    "gpu.barrier"() : () -> ()
    "gpu.return"() : () -> ()
  }) {sym_name = "old", gpu.known_block_size = array<i32: 32, 1, 1>} : () -> ()
}) : () -> ()

// A load is repeated only after a barrier.
// EFFECTS-LABEL: @loads
// EFFECTS-NEXT:  %a = gpu.subgroup_mma_load_matrix
// EFFECTS-NEXT:  gpu.barrier
// EFFECTS-NEXT:  %c = gpu.subgroup_mma_load_matrix
// EFFECTS-NEXT:  return %a, %a, %c
!c = !gpu.mma_matrix<16x16xf32, "COp">
func.func @loads(%m: memref<256xf32>, %i: index) -> (!c, !c, !c) {
  %a = gpu.subgroup_mma_load_matrix %m[%i] {leadDimension = 16 : index} : memref<256xf32> -> !c
  %b = gpu.subgroup_mma_load_matrix %m[%i] {leadDimension = 16 : index} : memref<256xf32> -> !c
  gpu.barrier
  %c = gpu.subgroup_mma_load_matrix %m[%i] {leadDimension = 16 : index} : memref<256xf32> -> !c
  return %a, %b, %c : !c, !c, !c
}
