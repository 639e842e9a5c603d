"""Reads a launch program's host function into a manifest, and joins that with the kernels' code."""

from xdsl_mma._plan.host import read_plan
from xdsl_mma._plan.program import Code, assemble
from xdsl_mma._plan.schedule import read_schedules

__all__ = ["Code", "assemble", "read_plan", "read_schedules"]
