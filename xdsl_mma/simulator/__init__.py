"""Runs PTX text on the CPU, and refuses a kernel that breaks a rule of PTX."""

from xdsl_mma.simulator._counters import Counters
from xdsl_mma.simulator._faults import KernelFault
from xdsl_mma.simulator._launch import launch
from xdsl_mma.simulator._tensor_map import TensorMap

__all__ = ["Counters", "KernelFault", "TensorMap", "launch"]
