"""xDSL's `gpu` dialect, with MLIR's syntax, effects, kernel memories and matrix ops."""

from xdsl.dialects import gpu as _stock
from xdsl.ir import Dialect as _Dialect
from xdsl.ir import Operation as _Operation

from xdsl_mma.dialects.gpu._kernels import (
    PRIVATE,
    WORKGROUP,
    AddressSpace,
    AddressSpaceAttr,
    FuncOp,
    ModuleOp,
    ReturnOp,
    is_workgroup_memory,  # noqa: F401 (for our passes)
)
from xdsl_mma.dialects.gpu._launch import LaunchFuncOp
from xdsl_mma.dialects.gpu._matrices import (
    MMAElementwiseKind,
    MMAElementwiseKindAttr,
    MMAMatrixType,
    SubgroupMmaComputeOp,
    SubgroupMmaConstantMatrixOp,
    SubgroupMmaElementwiseOp,
    SubgroupMmaExtractThreadLocalOp,
    SubgroupMmaInsertThreadLocalOp,
    SubgroupMmaLoadMatrixOp,
    SubgroupMmaStoreMatrixOp,
)
from xdsl_mma.dialects.gpu._threads import (
    BarrierOp,
    BlockDimOp,
    BlockIdOp,
    ClusterBlockIdOp,
    ClusterDimBlocksOp,
    ClusterDimOp,
    ClusterIdOp,
    GlobalIdOp,
    GridDimOp,
    LaneIdOp,
    NumSubgroupsOp,
    ShuffleMode,
    ShuffleModeAttr,
    ShuffleOp,
    SubgroupIdOp,
    SubgroupSizeOp,
    ThreadIdOp,
)

__all__ = [
    "GPU",
    "PRIVATE",
    "WORKGROUP",
    "AddressSpace",
    "AddressSpaceAttr",
    "BarrierOp",
    "BlockDimOp",
    "BlockIdOp",
    "ClusterBlockIdOp",
    "ClusterDimBlocksOp",
    "ClusterDimOp",
    "ClusterIdOp",
    "FuncOp",
    "GlobalIdOp",
    "GridDimOp",
    "LaneIdOp",
    "LaunchFuncOp",
    "MMAElementwiseKind",
    "MMAElementwiseKindAttr",
    "MMAMatrixType",
    "ModuleOp",
    "NumSubgroupsOp",
    "ReturnOp",
    "ShuffleMode",
    "ShuffleModeAttr",
    "ShuffleOp",
    "SubgroupIdOp",
    "SubgroupMmaComputeOp",
    "SubgroupMmaConstantMatrixOp",
    "SubgroupMmaElementwiseOp",
    "SubgroupMmaExtractThreadLocalOp",
    "SubgroupMmaInsertThreadLocalOp",
    "SubgroupMmaLoadMatrixOp",
    "SubgroupMmaStoreMatrixOp",
    "SubgroupSizeOp",
    "ThreadIdOp",
]

_OPS = [
    BarrierOp,
    BlockDimOp,
    BlockIdOp,
    ClusterBlockIdOp,
    ClusterDimBlocksOp,
    ClusterDimOp,
    ClusterIdOp,
    FuncOp,
    GlobalIdOp,
    GridDimOp,
    LaneIdOp,
    LaunchFuncOp,
    ModuleOp,
    NumSubgroupsOp,
    ReturnOp,
    ShuffleOp,
    SubgroupIdOp,
    SubgroupMmaComputeOp,
    SubgroupMmaConstantMatrixOp,
    SubgroupMmaElementwiseOp,
    SubgroupMmaExtractThreadLocalOp,
    SubgroupMmaInsertThreadLocalOp,
    SubgroupMmaLoadMatrixOp,
    SubgroupMmaStoreMatrixOp,
    SubgroupSizeOp,
    ThreadIdOp,
]
_STOCK = {op.name: op for op in _stock.GPU.operations}


def _as_read(op: type[_Operation]) -> type[_Operation]:
    """The class to register for `op`.

    Stock xDSL prints its `gpu` ops in generic form, and IR that it handled must print the same.
    So these ops keep the form in which they were read.
    """
    if op.name not in _STOCK:
        return op
    return type(op.__name__, (op,), {"parse": op.parse, "print": _Operation.print})


GPU = _Dialect(
    "gpu",
    list((_STOCK | {op.name: _as_read(op) for op in _OPS}).values()),
    [
        *_stock.GPU.attributes,
        AddressSpaceAttr,
        MMAMatrixType,
        MMAElementwiseKindAttr,
        ShuffleModeAttr,
    ],
)
