"""What all tests share: Vulkan's validation layer, the `gpu` mark, and a mock CUDA driver."""

import os
import shutil
from importlib.util import find_spec

import pytest

from xdsl_mma.runtime._cuda.driver import gpus
from xdsl_mma.runtime._errors import NoDeviceError

os.environ["XDSL_MMA_VULKAN_VALIDATE"] = "1"

try:
    gpus()
    NO_GPU = None
except NoDeviceError as problem:
    NO_GPU = str(problem)


def pytest_runtest_setup(item):
    if NO_GPU and item.get_closest_marker("gpu"):
        pytest.skip(f"needs a GPU: {NO_GPU}")


@pytest.fixture
def mock_driver():
    """An H100 that is really the simulator."""
    if "no NVIDIA driver" not in (NO_GPU or ""):
        pytest.skip("a mock cannot take the place of this machine's CUDA driver")
    if not (shutil.which("cc") and find_spec("cuda")):
        pytest.skip("the mock CUDA driver needs a C compiler and cuda-bindings")
    from support import mock_cuda

    with mock_cuda.installed() as driver:
        yield driver
