// RUN: xdsl-opt %s -p 'mma-select-function{function=wanted}' | filecheck %s
// RUN: not xdsl-opt %s -p mma-select-function 2>&1 | filecheck %s --check-prefix=SEVERAL

// CHECK:      builtin.module {
// CHECK-NEXT:   func.func @wanted(%x: f32) -> f32 {
// CHECK-NEXT:     %[[Y:.*]] = arith.negf %x : f32
// CHECK-NEXT:     func.return %[[Y]] : f32
// CHECK-NEXT:   }
// CHECK-NEXT: }
// SEVERAL: there are several functions (wanted, other); name one by function=
module @nested {
  func.func private @helper(%x: f32) -> f32 {
    %y = arith.negf %x : f32
    return %y : f32
  }
  func.func @wanted(%x: f32) -> f32 {
    %y = func.call @helper(%x) : (f32) -> f32
    return %y : f32
  }
}
func.func @other() {
  return
}
