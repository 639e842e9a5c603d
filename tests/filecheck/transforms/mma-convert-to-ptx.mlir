// RUN: xdsl-opt %s -p 'mma-convert-to-ptx{target=sm_80}' -t ptx | filecheck %s
// RUN: xdsl-opt %s -p 'mma-convert-to-ptx{target=sm_80}' | xdsl-opt -t ptx | filecheck %s

// CHECK: .target sm_80
// CHECK: .extern .shared .align 1024 .b8 __shared_memory[];
!shared = memref<1024xf16, #gpu.address_space<workgroup>>
!a = !gpu.mma_matrix<16x16xf16, "AOp">
!b = !gpu.mma_matrix<16x16xf16, "BOp">
!c = !gpu.mma_matrix<16x16xf32, "COp">

gpu.module @kernels {
  // Bounded index arithmetic has 32 bits, halves stay in pairs, and a short branch is predicated.
  // CHECK-LABEL:   .entry wide(
  // CHECK:         .reqntid 128, 1, 1
  // CHECK:         mul.lo.s32 %{{.*}}, %[[T:r[0-9]+]], 8;
  // CHECK:         mad.wide.u32 %{{.*}}, %[[T]], 16,
  // CHECK-NEXT:    @%p0 ld.global.nc.v4.b32
  // CHECK-COUNT-4: @%p0 add.rn.f16x2
  // CHECK:         @%p0 st.global.v4.b32
  // CHECK-NEXT:    ret;
  gpu.func @wide(%x: memref<1024xf16> {mma.readonly}, %y: memref<1024xf16>, %n: index) kernel
      attributes {known_block_size = array<i32: 128, 1, 1>} {
    %c8 = arith.constant 8 : index
    %t = gpu.thread_id x
    %i = arith.muli %t, %c8 : index
    %inside = arith.cmpi slt, %i, %n : index
    scf.if %inside {
      %v = vector.load %x[%i] {alignment = 16 : i64} : memref<1024xf16>, vector<8xf16>
      %w = arith.addf %v, %v : vector<8xf16>
      vector.store %w, %y[%i] {alignment = 16 : i64} : memref<1024xf16>, vector<8xf16>
    }
    gpu.return
  }

  // Without a promise of alignment, each element is loaded by itself. Constants become offsets.
  // CHECK-LABEL: .entry narrow(
  // CHECK:       ld.global.b32 %[[A:r[0-9]+]], [%[[BASE:d[0-9]+]]+12];
  // CHECK-NEXT:  ld.global.b32 %[[B:r[0-9]+]], [%[[BASE]]+16];
  // CHECK-NEXT:  mul.rn.f32 %[[C:r[0-9]+]], %[[A]], %[[B]];
  // CHECK-NEXT:  add.f32 %{{.*}}, %[[C]], %[[A]];
  gpu.func @narrow(%x: memref<?xf32>) kernel {
    %c3 = arith.constant 3 : index
    %t = gpu.thread_id x
    %i = arith.addi %t, %c3 : index
    %v = vector.load %x[%i] : memref<?xf32>, vector<2xf32>
    %a, %b = vector.to_elements %v : vector<2xf32>
    %p = arith.mulf %a, %b : f32
    %s = arith.addf %p, %a fastmath<contract> : f32
    memref.store %s, %x[%t] : memref<?xf32>
    gpu.return
  }

  // The accumulator keeps its registers, and a loop that is sure to run has no test before it.
  // CHECK-LABEL: .entry accumulate(
  // CHECK-NOT:   bra
  // CHECK:       $loop0:
  // CHECK-NEXT:  .pragma "nounroll";
  // CHECK-NOT:   mov.b32
  // CHECK:       ldmatrix.sync.aligned.m8n8.x4.shared.b16 [[A:\{.*\}]],
  // CHECK-NEXT:  ldmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [[B:\{.*\}]],
  // CHECK-NEXT:  mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 [[C:\{[^}]*\}]], [[A]], [[B]], [[C]];
  // CHECK-NEXT:  add.s32
  // CHECK-NEXT:  setp.ge.s32
  // CHECK-NEXT:  bra $loop0;
  // CHECK:       st.global.v4.b32 [%{{.*}}], [[C]];
  gpu.func @accumulate(%y: memref<128xf32>) workgroup(%s: !shared) kernel
      attributes {known_block_size = array<i32: 32, 1, 1>} {
    %c0 = arith.constant 0 : index
    %c4 = arith.constant 4 : index
    %c256 = arith.constant 256 : index
    %c1024 = arith.constant 1024 : index
    %zero = arith.constant dense<0.0> : vector<2x2xf32>
    %sum = scf.for %k = %c0 to %c1024 step %c256 iter_args(%c = %zero) -> vector<2x2xf32> {
      %a = nvgpu.ldmatrix %s[%k] {numTiles = 4 : i32, transpose = false} : !shared -> vector<4x2xf16>
      %b = nvgpu.ldmatrix %s[%k] {numTiles = 2 : i32, transpose = true} : !shared -> vector<2x2xf16>
      %d = nvgpu.mma.sync(%a, %b, %c) {mmaShape = [16, 8, 16]} : (vector<4x2xf16>, vector<2x2xf16>, vector<2x2xf32>) -> vector<2x2xf32>
      scf.yield %d : vector<2x2xf32>
    }
    %flat = vector.shape_cast %sum : vector<2x2xf32> to vector<4xf32>
    %t = gpu.thread_id x
    %i = arith.muli %t, %c4 : index
    vector.store %flat, %y[%i] {alignment = 16 : i64} : memref<128xf32>, vector<4xf32>
    gpu.return
  }

  // wmma repeats the layouts with which its operands were loaded, also when a loop carries them.
  // CHECK-LABEL: .entry fragments(
  // CHECK:       wmma.load.a.sync.aligned.row.m16n16k16.global.f16
  // CHECK:       wmma.load.b.sync.aligned.col.m16n16k16.global.f16
  // CHECK:       wmma.mma.sync.aligned.row.col.m16n16k16.f32.f32
  // CHECK-NOT:   wmma.mma
  // CHECK:       wmma.store.d.sync.aligned.row.m16n16k16.global.f32
  gpu.func @fragments(%x: memref<256xf16>, %y: memref<256xf32>, %start: f32, %n: index) kernel {
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %a0 = gpu.subgroup_mma_load_matrix %x[%c0] {leadDimension = 16 : index} : memref<256xf16> -> !a
    %b0 = gpu.subgroup_mma_load_matrix %x[%c0] {leadDimension = 16 : index, transpose} : memref<256xf16> -> !b
    %sum = gpu.subgroup_mma_constant_matrix %start : !c
    %r:3 = scf.for %i = %c0 to %n step %c1 iter_args(%a = %a0, %b = %b0, %c = %sum) -> (!a, !b, !c) {
      %d = gpu.subgroup_mma_compute %a, %b, %c : !a, !b -> !c
      scf.yield %a, %b, %d : !a, !b, !c
    }
    gpu.subgroup_mma_store_matrix %r#2, %y[%c0] {leadDimension = 16 : index} : !c, memref<256xf32>
    gpu.return
  }
}
