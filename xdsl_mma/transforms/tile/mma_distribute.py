"""`mma-distribute`: shares a block's work out among its threads."""

from dataclasses import dataclass

from xdsl.dialects.builtin import UnitAttr

from xdsl_mma.dialects import tile
from xdsl_mma.hardware._gpus import Gpu
from xdsl_mma.hardware._selection import WARPGROUP_THREADS
from xdsl_mma.transforms._values import erase_unused
from xdsl_mma.transforms.kernel._launches import Launch
from xdsl_mma.transforms.kernel._levels import DISTRIBUTED
from xdsl_mma.transforms.tile._threads import accesses, hopper, multiplies, structure
from xdsl_mma.transforms.tile._threads.kernel import Kernel
from xdsl_mma.transforms.tile._tile_stage import TileStage

_RULES = accesses.RULES | hopper.RULES | multiplies.RULES | structure.RULES


@dataclass(frozen=True)
class MmaDistributePass(TileStage):
    """Leaves a thread-level kernel: each tile becomes the vector of one thread's elements."""

    name = "mma-distribute"

    def _apply(self, launch: Launch, gpu: Gpu) -> None:
        source, body = launch.kernel, launch.kernel.body.block
        *old, end = body.ops
        names = {op.name for op in source.walk()}
        atoms = {op.atom: None for op in source.walk() if isinstance(op, tile.MmaOp)}
        kernel = Kernel(launch, gpu, _RULES)
        kernel.convert(old)
        hopper.finish(kernel, names)
        end.detach()
        body.add_op(end)
        for op in reversed(old):
            body.erase_op(op)
        source.attributes[DISTRIBUTED] = UnitAttr()
        if opaque := [atom for atom in atoms if atom.operands == "fragments"]:
            from xdsl_mma.transforms.gpu._fragments import convert_to_fragments

            convert_to_fragments(source, opaque)
        erase_unused(source)
        producers = WARPGROUP_THREADS * (tile.SpecializeOp.name in names)
        launch.change(threads=kernel.warps * kernel.lanes + producers)
        launch.drop_unused_arguments()
