"""One block's work on whole tiles, between `vector` and per-thread code.

These ops are how the stages of `mma-lower` talk to each other. Only `Tile` itself is public.
"""

from xdsl.ir import Dialect as _Dialect

from xdsl_mma.dialects.tile._accesses import FlattenOp, IndexOp, ReadOp, WriteOp
from xdsl_mma.dialects.tile._shared import AllocOp, FetchOp, MmaOp, SendOp
from xdsl_mma.dialects.tile._synchronization import (
    AcquireOp,
    BarrierOp,
    CommitOp,
    OpenRingOp,
    ProduceOp,
    ReleaseOp,
    SpecializeOp,
    WaitMmaOp,
    WaitOp,
    WaitSentOp,
    WarpSyncOp,
)

__all__ = ["Tile"]

Tile = _Dialect(
    "tile",
    [
        FlattenOp,
        IndexOp,
        ReadOp,
        WriteOp,
        AllocOp,
        FetchOp,
        MmaOp,
        SendOp,
        AcquireOp,
        BarrierOp,
        CommitOp,
        OpenRingOp,
        ProduceOp,
        ReleaseOp,
        SpecializeOp,
        WaitMmaOp,
        WaitOp,
        WaitSentOp,
        WarpSyncOp,
    ],
)
