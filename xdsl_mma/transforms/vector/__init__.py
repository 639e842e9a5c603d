"""Rewrites within `vector`. Private."""

__all__ = []

_EXPORTS: dict[str, tuple[str, ...]] = {
    "vector_break_down_bitcasts": ("BreakDownVectorBitCast", "VectorBreakDownBitcastsPass"),
    "vector_break_down_reductions": ("BreakDownVectorReduction", "VectorBreakDownReductionsPass"),
    "vector_bubble_bitcasts": (
        "BubbleDownBitCastForStridedSliceExtract",
        "BubbleDownVectorBitCastForExtract",
        "BubbleUpBitCastForInsert",
        "BubbleUpBitCastForStridedSliceInsert",
        "VectorBubbleBitcastsPass",
    ),
    "vector_collapse_transfer_dims": (
        "DropInnerMostUnitDimsTransferRead",
        "DropInnerMostUnitDimsTransferWrite",
        "VectorCollapseTransferDimsPass",
    ),
    "vector_contract_to_mmt": ("CanonicalizeContractMatmulToMMT", "VectorContractToMMTPass"),
    "vector_drop_unit_dims": (
        "DropUnitDimFromElementwiseOps",
        "DropUnitDimsFromScfForOp",
        "DropUnitDimsFromTransposeOp",
        "VectorDropUnitDimsPass",
    ),
    "vector_fold_arith_ext": ("FoldArithExtIntoContractionOp", "VectorFoldArithExtPass"),
    "vector_fold_chained_reductions": (
        "ChainedReduction",
        "ReduceRedundantZero",
        "VectorFoldChainedReductionsPass",
    ),
    "vector_fold_shape_casts": ("ShapeCastOpFolder", "VectorFoldShapeCastsPass"),
    "vector_materialize_masks": (
        "FoldI1Select",
        "MaterializeTransferMask",
        "VectorCreateMaskOpConversion",
        "VectorMaterializeMasksPass",
    ),
    "vector_mul_to_outerproduct": ("FoldArithToVectorOuterProduct", "VectorMulToOuterProductPass"),
    "vector_reduction_to_contract": (
        "CombineContractABTranspose",
        "CombineContractBroadcast",
        "CombineContractResultTranspose",
        "MultiReduceToContract",
        "VectorReductionToContractPass",
    ),
    "vector_sink_ops": (
        "ExtractOpFromElementwise",
        "ExtractOpFromLoad",
        "ReorderCastOpsOnBroadcast",
        "ReorderElementwiseOpsOnBroadcast",
        "ReorderElementwiseOpsOnTranspose",
        "StoreOpFromBroadcast",
        "VectorSinkOpsPass",
    ),
}
