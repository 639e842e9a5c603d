"""Launch programs written by hand, for testing the runtime apart from the compiler."""

import xdsl_mma
from xdsl_mma._plan import read_plan
from xdsl_mma.hardware._gpus import describe


def plan_of(
    arguments,
    body="",
    *,
    parameters="",
    operands="",
    grid="%c1, %c1, %c1",
    threads=1,
    returned=None,
    target="sm_80",
):
    """The plan of a host function that runs `body`, then launches the kernel `@k`."""
    source = f"""
module attributes {{gpu.container_module}} {{
  gpu.module @kernels {{
    gpu.func @k({parameters}) kernel {{
      gpu.return
    }}
  }}
  func.func @host({arguments}) {f"-> ({returned[1]})" if returned else ""} {{
    %c0 = arith.constant 0 : index
    %c1 = arith.constant 1 : index
    %threads = arith.constant {threads} : index
    {body}
    gpu.launch_func @kernels::@k blocks in ({grid}) threads in (%threads, %c1, %c1)
        {f"args({operands})" if operands else ""}
    return {" : ".join(returned or ())}
  }}
}}"""
    return read_plan(xdsl_mma.parse(source), describe(target))
