"""Takes a thread-level kernel through the last stages, past the outside tools, to lavapipe."""

import numpy as np
import pytest
from support.thread_kernels import differences, interpreted, kernel
from support.vulkan import assemble, run_spirv

import xdsl_mma
from xdsl_mma import transforms
from xdsl_mma.backend import _spirv as writer
from xdsl_mma.runtime import _tools

needs_tools = pytest.mark.skipif(not _tools.find("spirv-val"), reason="needs the SPIR-V tools")


def converted(source, target="lavapipe", **options):
    """The `spirv.module` of the one kernel in `source`."""
    module = xdsl_mma.parse(source)
    for stage in ("MmaFlattenVectorsPass", "MmaExpandMathPass", "MmaConvertToSPIRVPass"):
        getattr(transforms, stage)(target=target, **options).apply(xdsl_mma.context(), module)
    module.verify()
    (result,) = module.ops
    return result


def validated(module):
    """The binary of `module`, which must be valid, and what the assembler makes of its text."""
    binary = writer.binary(module)
    assert binary == assemble(writer.text(module))
    _tools.call("spirv-val", "--target-env", "vulkan1.3", "-", stdin=binary)
    return binary


def on_lavapipe(source, arguments, blocks=1, **options):
    """Copies of `arguments` after the kernel has run."""
    copies = [argument.copy() for argument in arguments]
    run_spirv(validated(converted(source, **options)), *copies, grid=(blocks, 1, 1))
    return copies


def check(body, arrays, **launch):
    """Runs the kernel, and demands the interpreter's results exactly."""
    source = kernel(body, arrays, **launch)
    expected = interpreted(source, arrays)
    assert any(differences(new, old).any() for new, old in zip(expected, arrays))
    for found, right in zip(on_lavapipe(source, arrays, launch.get("blocks", 1)), expected):
        wrong = differences(found, right)
        assert not wrong.any(), (np.argwhere(wrong)[:5], found[wrong][:5], right[wrong][:5])
