// RUN: XDSL_ROUNDTRIP

// CHECK:      ptx.entry @structure for "sm_90a" shared_bytes 1024 local_bytes 16 reqntid [128, 1, 1] maxnreg 168 minnctapersm 1 cluster 2 {
// CHECK-NEXT: ^bb0(%n: !ptx.param<i32>):
// CHECK-NEXT:   %count = ptx.ld "param.b32" %n [0] : (!ptx.param<i32>) -> i32
// CHECK-NEXT:   %tid = ptx.special "tid.x" : () -> i32
// CHECK-NEXT:   %pair = ptx.registers %tid, %count [1, 0] : (i32, i32) -> vector<2xi32>
// CHECK-NEXT:   %sums = ptx.loop nounroll %pair : (vector<2xi32>) -> vector<2xi32> {
// CHECK:          %done = ptx.setp "ge.s32" %first, %count : (i32, i32) -> i1
// CHECK-NEXT:     %kept = ptx.if %done -> vector<2xi32> {
// CHECK-NEXT:       ptx.yield %now : vector<2xi32>
// CHECK-NEXT:     } else {
// CHECK:          ptx.until %done with %kept : vector<2xi32>
ptx.entry @structure for "sm_90a" shared_bytes 1024 local_bytes 16 reqntid [128, 1, 1] maxnreg 168 minnctapersm 1 cluster 2 {
^bb0(%n: !ptx.param<i32>):
  %count = ptx.ld "param.b32" %n [0] : (!ptx.param<i32>) -> i32
  %tid = ptx.special "tid.x" : () -> i32
  %pair = ptx.registers %tid, %count [1, 0] : (i32, i32) -> vector<2xi32>
  %sums = ptx.loop nounroll %pair : (vector<2xi32>) -> vector<2xi32> {
  ^bb1(%now: vector<2xi32>):
    %next = ptx.add "s32" %now, %tid : (vector<2xi32>, i32) -> vector<2xi32>
    %first = ptx.registers %next [0] : (vector<2xi32>) -> i32
    %done = ptx.setp "ge.s32" %first, %count : (i32, i32) -> i1
    %kept = ptx.if %done -> vector<2xi32> {
      ptx.yield %now : vector<2xi32>
    } else {
      ptx.yield %next : vector<2xi32>
    }
    ptx.until %done with %kept : vector<2xi32>
  }
}

// CHECK:      func.func @ampere
// CHECK-NEXT:   ptx.cp.async "cg.shared.global" %shared, %global, %bytes [64, 0, 16] : (i32, i64, i32) -> ()
// CHECK-NEXT:   ptx.cp.async.commit_group : () -> ()
// CHECK-NEXT:   ptx.cp.async.wait_group [2] : () -> ()
// CHECK-NEXT:   %a = ptx.ldmatrix "sync.aligned.m8n8.x4.shared.b16" %shared [512] : (i32) -> vector<4xi32>
// CHECK-NEXT:   %d = ptx.mma "sync.aligned.m16n8k16.row.col.f32.f16.f16.f32" %a, %b, %c : (vector<4xi32>, vector<2xi32>, vector<4xf32>) -> vector<4xf32>
// CHECK-NEXT:   %low, %high = ptx.unpack "b64" %global : (i64) -> (i32, i32)
func.func @ampere(%shared: i32, %global: i64, %bytes: i32, %b: vector<2xi32>, %c: vector<4xf32>) {
  ptx.cp.async "cg.shared.global" %shared, %global, %bytes [64, 0, 16] : (i32, i64, i32) -> ()
  ptx.cp.async.commit_group : () -> ()
  ptx.cp.async.wait_group [2] : () -> ()
  %a = ptx.ldmatrix "sync.aligned.m8n8.x4.shared.b16" %shared [512] : (i32) -> vector<4xi32>
  %d = ptx.mma "sync.aligned.m16n8k16.row.col.f32.f16.f16.f32" %a, %b, %c : (vector<4xi32>, vector<2xi32>, vector<4xf32>) -> vector<4xf32>
  %low, %high = ptx.unpack "b64" %global : (i64) -> (i32, i32)
  return
}

// CHECK:      func.func @hopper
// CHECK-NEXT:   %map = ptx.tensor_map %x box [64, 64] swizzle 128 : memref<256x256xf16>
// CHECK-NEXT:   %bar = ptx.shared_address %ring[%i] : memref<8xi64, #gpu.address_space<workgroup>>
// CHECK-NEXT:   ptx.mbarrier.arrive "expect_tx.shared::cta.b64" %bar [8192] : (i32) -> ()
// CHECK-NEXT:   ptx.tma.load "2d" %at, %map, %at, %at, %bar : (i32, !ptx.tensor_map, i32, i32, i32) -> ()
// CHECK-NEXT:   ptx.mbarrier.wait %bar, %at
// CHECK-NEXT:   %open = ptx.wgmma.mma_async "sync.aligned.m64n8k16.f32.f16.f16" %c, %desc, %desc, %keep [0, 1] : (vector<4xf32>, i64, i64, i1) -> vector<4xf32>
// CHECK-NEXT:   %d = ptx.wgmma.wait_group 0 %open : (vector<4xf32>) -> vector<4xf32>
func.func @hopper(%x: memref<256x256xf16>, %ring: memref<8xi64, #gpu.address_space<workgroup>>, %i: index, %at: i32, %desc: i64, %keep: i1, %c: vector<4xf32>) {
  %map = ptx.tensor_map %x box [64, 64] swizzle 128 : memref<256x256xf16>
  %bar = ptx.shared_address %ring[%i] : memref<8xi64, #gpu.address_space<workgroup>>
  ptx.mbarrier.arrive "expect_tx.shared::cta.b64" %bar [8192] : (i32) -> ()
  ptx.tma.load "2d" %at, %map, %at, %at, %bar : (i32, !ptx.tensor_map, i32, i32, i32) -> ()
  ptx.mbarrier.wait %bar, %at
  %open = ptx.wgmma.mma_async "sync.aligned.m64n8k16.f32.f16.f16" %c, %desc, %desc, %keep [0, 1] : (vector<4xf32>, i64, i64, i1) -> vector<4xf32>
  %d = ptx.wgmma.wait_group 0 %open : (vector<4xf32>) -> vector<4xf32>
  return
}
