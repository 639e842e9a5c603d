// RUN: xdsl-opt %s -p 'mma-convert-to-ptx{target=sm_90a}' -t ptx | filecheck %s

gpu.module @kernels {
  // Whatever writes an accumulator's registers comes before a fence; a chain needs no other.
  // CHECK-LABEL:   .entry halves(
  // CHECK:         wgmma.fence
  // CHECK-COUNT-2: mov.b32 %{{.*}}, {%h
  // CHECK-NEXT:    wgmma.fence
  // CHECK-NEXT:    wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 [[SUM:\{.*\}]],
  // CHECK-NEXT:    wgmma.mma_async.sync.aligned.m64n8k16.f16.f16.f16 [[SUM]],
  // CHECK-NEXT:    wgmma.commit_group
  // CHECK-NEXT:    wgmma.wait_group.sync.aligned 0;
  // CHECK:         st.global.v2.b32 [%{{.*}}], [[SUM]];
  gpu.func @halves(%x: memref<?xf16>, %a: i64, %b: i64) kernel {
    %keep = arith.constant true
    %t = gpu.thread_id x
    %c = vector.load %x[%t] : memref<?xf16>, vector<4xf16>
    ptx.wgmma.fence "sync.aligned" : () -> ()
    %d = ptx.wgmma.mma_async "sync.aligned.m64n8k16.f16.f16.f16" %c, %a, %b, %keep [0, 0] : (vector<4xf16>, i64, i64, i1) -> vector<4xf16>
    %e = ptx.wgmma.mma_async "sync.aligned.m64n8k16.f16.f16.f16" %d, %b, %a, %keep [0, 0] : (vector<4xf16>, i64, i64, i1) -> vector<4xf16>
    ptx.wgmma.commit_group "sync.aligned" : () -> ()
    %r = ptx.wgmma.wait_group 0 %e : (vector<4xf16>) -> vector<4xf16>
    vector.store %r, %x[%t] {alignment = 8 : i64} : memref<?xf16>, vector<4xf16>
    gpu.return
  }
}
