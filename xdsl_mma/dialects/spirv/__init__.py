"""The part of MLIR's `spirv` dialect that compute kernels need.

Besides the names below, each instruction has an op class named after it: `FAddOp` for
`spirv.FAdd`, `GLFmaOp` for `spirv.GL.Fma`. All are built as `FAddOp(operands, result_type)`,
with properties as keywords.
"""

from xdsl.ir import Dialect as _Dialect

from xdsl_mma.dialects.spirv._control import (
    BranchConditionalOp,
    BranchOp,
    LoopOp,
    MergeOp,
    ReturnOp,
    ReturnValueOp,
    SelectionOp,
)
from xdsl_mma.dialects.spirv._enums import (
    AddressingModelAttr,
    ExecutionModeAttr,
    ExecutionModelAttr,
    FunctionControlAttr,
    LoopControlAttr,
    MatrixLayoutAttr,
    MatrixOperandsAttr,
    MatrixUseAttr,
    MemoryAccessAttr,
    MemoryModelAttr,
    MemorySemanticsAttr,
    ScopeAttr,
    SelectionControlAttr,
    StorageClassAttr,
)
from xdsl_mma.dialects.spirv._environment import (
    MatrixPropertiesAttr,
    ResourceLimitsAttr,
    TargetEnvAttr,
    VerCapExtAttr,
)
from xdsl_mma.dialects.spirv._instruction import InstructionOp as _InstructionOp
from xdsl_mma.dialects.spirv._ops import OPS as _OPS
from xdsl_mma.dialects.spirv._structure import (
    AddressOfOp,
    ConstantOp,
    EntryPointOp,
    ExecutionModeOp,
    FuncOp,
    GlobalVariableOp,
    ModuleOp,
)
from xdsl_mma.dialects.spirv._types import (
    ArrayType,
    CooperativeMatrixType,
    PointerType,
    RuntimeArrayType,
    StructType,
)

# fmt: off
SPIRV = _Dialect(
    "spirv",
    [
        *_OPS.values(), AddressOfOp, BranchConditionalOp, BranchOp, ConstantOp, EntryPointOp,
        ExecutionModeOp, FuncOp, GlobalVariableOp, LoopOp, MergeOp, ModuleOp, ReturnOp,
        ReturnValueOp, SelectionOp,
    ],
    [
        AddressingModelAttr, ArrayType, CooperativeMatrixType, ExecutionModeAttr,
        ExecutionModelAttr, FunctionControlAttr, LoopControlAttr, MatrixLayoutAttr,
        MatrixOperandsAttr, MatrixPropertiesAttr, MatrixUseAttr, MemoryAccessAttr, MemoryModelAttr,
        MemorySemanticsAttr, PointerType, ResourceLimitsAttr, RuntimeArrayType, ScopeAttr,
        SelectionControlAttr, StorageClassAttr, StructType, TargetEnvAttr, VerCapExtAttr,
    ],
)
# fmt: on

__all__ = ["SPIRV", *(cls.__name__ for cls in (*SPIRV.operations, *SPIRV.attributes))]  # pyright: ignore[reportUnsupportedDunderAll]

_BY_CLASS_NAME = {cls.__name__: cls for cls in _OPS.values()}


def __getattr__(name: str) -> type[_InstructionOp]:
    if name not in _BY_CLASS_NAME:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return _BY_CLASS_NAME[name]
