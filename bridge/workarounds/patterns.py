"""Which of upstream's canonicalization patterns run. Its folders always do.

Some patterns miscompile, and each release adds more, so abut's pipelines name those that they need.
A pattern goes by its C++ name, in which `::` at the start stands for the anonymous namespace.
"""

from __future__ import annotations

import re
from collections.abc import Iterable

from ...core.diagnostics import Error

_INSERTIONS = ("mlir::tensor::InsertSliceOp", "mlir::tensor::ParallelInsertSliceOp")

FAULTY = (
    # It pins the type of a loop's value to the size that it starts with, whatever the body yields.
    "::ForOpTensorCastFolder",
    # Where a branch's result is forwarded twice, the body gets the wrong arm's value.
    "::WhileMoveIfDown",
    # Of a rank-reduced source, they may drop another unit dimension than the program does.
    *(f"::InsertSliceOpConstantArgumentFolder<{op}>" for op in _INSERTIONS),
    # These leave an invalid op unless those before have made its sizes static.
    *(f"::InsertSliceOpSourceCastInserter<{op}>" for op in _INSERTIONS),
)


def _composing_reshapes(dialect: str, type: str) -> list[str]:
    collapse, expand, cast, dim = (
        f"mlir::{dialect}::{op}Op" for op in ("CollapseShape", "ExpandShape", "Cast", "Dim")
    )
    return [
        f"mlir::ComposeReassociativeReshapeOps<{collapse}, mlir::ReshapeOpKind::kCollapse>",
        f"mlir::ComposeReassociativeReshapeOps<{expand}, mlir::ReshapeOpKind::kExpand>",
        f"mlir::ComposeCollapseOfExpandOp<{collapse}, {expand}, {cast}, {dim}, mlir::{type}>",
        f"mlir::ComposeExpandOfCollapseOp<{expand}, {collapse}, {cast}>",
    ]


def _anonymous(names: str) -> list[str]:
    return [f"::{name}" for name in names.split()]


def _constant_box(op: str, kind: str) -> str:
    helpers = f"{kind}ReturnTypeCanonicalizer, {kind}Canonicalizer"
    return f"mlir::OpWithOffsetSizesAndStridesConstantArgumentFolder<mlir::{op}, {helpers}>"


_TENSOR_SHAPES = (
    *_anonymous("""
        ChainedTensorCast TensorCastExtractSlice ExtractFromTensorCast ExtractSliceOpCastFolder
        DimOfCastOp DimOfDestStyleOp DimOfReshapeOp DimOfForallOp ConvertToStaticExpandShape
        FoldEmptyTensorWithCastOp FoldEmptyTensorWithDimOp ReplaceEmptyTensorStaticShapeDims
        FoldSourceTensorCast FoldTargetTensorCast FoldStaticPadding FoldStaticZeroPadding
        StaticTensorGenerate FoldTensorCastConsumerOp InferStaticShapeOfOperands
        ReplaceStaticShapeDims FoldDimOfAllocTensorOp FoldTensorCastOfOutputIntoForallOp
        FoldReshapeWithConstant<mlir::tensor::CollapseShapeOp>
        FoldReshapeWithConstant<mlir::tensor::ExpandShapeOp>"""),
    "FoldTensorCastProducerOp",
    "mlir::linalg::FoldTensorCastPackOp",
    "mlir::linalg::FoldTensorCastUnPackOp",
    _constant_box("tensor::ExtractSliceOp", "Slice"),
    *(f"::InsertSliceOpCastFolder<{op}>" for op in _INSERTIONS),
    *_composing_reshapes("tensor", "RankedTensorType"),
)
_BUFFERS = (
    *_anonymous("""
        SubViewOpMemRefCastFolder TrivialSubViewOpFolder ViewOpShapeFolder ViewOpMemrefCastFolder
        ReinterpretCastOpExtractStridedMetadataFolder ReinterpretCastOpConstantFolder
        SimplifyAllocConst<mlir::memref::AllocOp> SimplifyDeadAlloc<mlir::memref::AllocOp>
        SimplifyAllocConst<mlir::memref::AllocaOp> SimplifyDeadAlloc<mlir::memref::AllocaOp>
        FoldEmptyCopy FoldSelfCopy EraseSelfCopy EraseDeadLinalgOp
        LoadOfToBuffer ToBufferOfCast ToBufferToTensorFolding DimOfToTensorFolder SimplifyClones
        DeallocRemoveDuplicateDeallocMemrefs DeallocRemoveDuplicateRetainedMemrefs
        EraseEmptyDealloc EraseAlwaysFalseDealloc SkipExtractMetadataOfAlloc
        RemoveAllocDeallocPairWhenNoOtherUsers"""),
    "CollapseShapeOpMemRefCastFolder",
    "ExpandShapeOpMemRefCastFolder",
    _constant_box("memref::SubViewOp", "SubView"),
    *_composing_reshapes("memref", "MemRefType"),
)
_CONTROL = _anonymous("""
    InlineRegionBranchOp MakeRegionBranchOpSuccessorInputsDead RemoveDuplicateSuccessorInputUses
    RemoveDeadRegionBranchOpSuccessorInputs RemoveEmptyElseBranch ReplaceIfYieldWithConditionOrValue
    ForallOpControlOperandsFolder ForallOpIterArgsFolder""")
_ARITHMETIC = (
    *_anonymous("""
        EraseIdentityLinalgOp<mlir::linalg::GenericOp> ExtractFromTensorGenerate
        EraseIdentityLinalgOp<mlir::linalg::BroadcastOp> FoldConsecutiveConstantPadding
        FoldReshapeWithFromElements<mlir::tensor::CollapseShapeOp>
        FoldReshapeWithFromElements<mlir::tensor::ExpandShapeOp>
        ConvertTrivialIfToSelect CombineIfs ConditionPropagation WhileOpAlignBeforeArgs
        AddIAddConstant AddISubConstantLHS AddISubConstantRHS MulIMulIConstant
        AddIMulNegativeOneLhs AddIMulNegativeOneRhs SubILHSAddConstant SubIRHSAddConstant
        SubILHSSubConstantLHS SubILHSSubConstantRHS SubIRHSSubConstantLHS SubIRHSSubConstantRHS
        XOrINotCmpI SelectNotCond ExtSIOfExtUI SIToFPOfExtSI SIToFPOfExtUI UIToFPOfExtUI"""),
    "FoldTransposeWithTranspose",
    "FoldBroadcasts",
)

CHOICES: dict[str, tuple[str, ...] | None] = {
    "shapes": (*_TENSOR_SHAPES, *_BUFFERS, *_CONTROL),
    "arithmetic": (*_TENSOR_SHAPES, *_BUFFERS, *_CONTROL, *_ARITHMETIC),
    "all": None,
}
"""`shapes` makes types static and drops what is dead. `arithmetic` also rewrites what computes."""

_CANONICALIZE = re.compile(r"(?<![^\s(,])canonicalize\s*(?:(?P<options>\{)|(?![^,)]))")


def _listed(names: Iterable[str]) -> str:
    """Spells each name as GCC does and as Clang does, since either may have built the bindings."""
    prefixes = ("{anonymous}", "(anonymous namespace)")
    spelled = {each * name.startswith("::") + name: None for name in names for each in prefixes}
    return "{" + ",".join(f'"{name}"' for name in spelled) + "}"


def with_patterns(pipeline: str, choice: str) -> str:
    """Restricts each plain `canonicalize` to a choice. One with options only loses the faulty."""
    if choice not in CHOICES:
        raise Error(f"unknown patterns {choice!r}; choose one of {', '.join(CHOICES)}")

    def restricted(found: re.Match[str]) -> str:
        names = None if found["options"] else CHOICES[choice]
        option = (
            f"enable-patterns={_listed(names)}" if names else f"disable-patterns={_listed(FAULTY)}"
        )
        return f"canonicalize{{{option}{' ' if found['options'] else '}'}"

    return _CANONICALIZE.sub(restricted, pipeline)
