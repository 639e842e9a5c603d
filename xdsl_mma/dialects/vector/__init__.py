"""The `vector` dialect of MLIR 22, built on the part of it that xDSL ships."""

from xdsl.dialects import vector as _stock
from xdsl.dialects.vector import CombiningKindAttr, CombiningKindFlag, FMAOp

from xdsl_mma.dialects._extending import extended
from xdsl_mma.dialects.vector._contraction import ContractionOp, IteratorType, IteratorTypeAttr
from xdsl_mma.dialects.vector._elements import (
    FromElementsOp,
    PrintOp,
    Punctuation,
    PunctuationAttr,
    StepOp,
    ToElementsOp,
    VectorScaleOp,
)
from xdsl_mma.dialects.vector._masks import ConstantMaskOp, CreateMaskOp, MaskOp, YieldOp
from xdsl_mma.dialects.vector._memory import (
    CompressStoreOp,
    ExpandLoadOp,
    GatherOp,
    LoadOp,
    MaskedLoadOp,
    MaskedStoreOp,
    ScatterOp,
    StoreOp,
    TypeCastOp,
)
from xdsl_mma.dialects.vector._reductions import (
    MultiDimReductionOp,
    OuterProductOp,
    ReductionOp,
    ScanOp,
)
from xdsl_mma.dialects.vector._reshapes import (
    BitcastOp,
    BroadcastOp,
    DeinterleaveOp,
    InterleaveOp,
    ShapeCastOp,
    ShuffleOp,
    TransposeOp,
)
from xdsl_mma.dialects.vector._slices import (
    ExtractOp,
    ExtractStridedSliceOp,
    InsertOp,
    InsertStridedSliceOp,
    ScalableExtractOp,
    ScalableInsertOp,
)
from xdsl_mma.dialects.vector._transfers import TransferReadOp, TransferWriteOp

__all__ = [
    "BitcastOp",
    "BroadcastOp",
    "CombiningKindAttr",
    "CombiningKindFlag",
    "CompressStoreOp",
    "ConstantMaskOp",
    "ContractionOp",
    "CreateMaskOp",
    "DeinterleaveOp",
    "ExpandLoadOp",
    "ExtractOp",
    "ExtractStridedSliceOp",
    "FMAOp",
    "FromElementsOp",
    "GatherOp",
    "InsertOp",
    "InsertStridedSliceOp",
    "InterleaveOp",
    "IteratorType",
    "IteratorTypeAttr",
    "LoadOp",
    "MaskOp",
    "MaskedLoadOp",
    "MaskedStoreOp",
    "MultiDimReductionOp",
    "OuterProductOp",
    "PrintOp",
    "Punctuation",
    "PunctuationAttr",
    "ReductionOp",
    "ScalableExtractOp",
    "ScalableInsertOp",
    "ScanOp",
    "ScatterOp",
    "ShapeCastOp",
    "ShuffleOp",
    "StepOp",
    "StoreOp",
    "ToElementsOp",
    "TransferReadOp",
    "TransferWriteOp",
    "TransposeOp",
    "TypeCastOp",
    "Vector",
    "VectorScaleOp",
    "YieldOp",
]

Vector = extended(_stock.Vector, globals().values())
