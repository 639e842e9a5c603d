// REQUIRES: mlir
// MLIR reads back the same IR, whichever form goes in or out.

// RUN: MLIR_OPT %S/ops.mlir > %t.ir
// RUN: xdsl-opt < %t.ir | MLIR_OPT | diff - %t.ir
// RUN: xdsl-opt < %t.ir --print-op-generic | MLIR_OPT | diff - %t.ir
// RUN: MLIR_OPT %t.ir --mlir-print-op-generic | xdsl-opt | MLIR_OPT | diff - %t.ir
