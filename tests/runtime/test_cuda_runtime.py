"""The CUDA runtime, through NVIDIA's bindings, against the mock driver."""

import sys
from pathlib import Path

import numpy as np
import pytest
from support.mock_arrays import MODULES, STREAM, CuPyArray, StandardArray, Tensor
from support.programs import X, Y, axpy

import xdsl_mma
from xdsl_mma import RunError

KINDS = pytest.mark.parametrize("kind", [Tensor, CuPyArray, StandardArray])


@pytest.fixture(autouse=True)
def libraries(mock_driver, monkeypatch):
    for name, module in MODULES.items():
        monkeypatch.setitem(sys.modules, name, module)


def floats(count):
    return np.arange(count, dtype=np.float32)


def test_numpy_arrays_are_copied_and_the_copies_freed(mock_driver):
    y = floats(4)
    axpy().run(2, floats(8)[::2], y)
    np.testing.assert_array_equal(y, [0, 5, 10, 15])
    assert mock_driver.calls.count("cuLaunchKernel") == 1 and not mock_driver.memory


def test_a_gpu_that_is_too_old_is_passed_over_unless_insisted_on(mock_driver):
    mock_driver.capability = 75
    axpy().run(2, floats(1), floats(1))
    assert "cuLaunchKernel" not in mock_driver.calls
    with pytest.raises(RunError, match="Mock GPU cannot run code for sm_80; compile for sm_75"):
        axpy().run(2, floats(1), floats(1), device="gpu")


@KINDS
def test_device_arrays_are_used_in_place_on_the_callers_stream(mock_driver, kind):
    x, y = kind.of(floats(8))[1::2], kind.of(floats(4))
    axpy().run(2, x, y)
    np.testing.assert_array_equal(y.data, [2, 7, 12, 17])
    assert mock_driver.streams == [0 if kind is StandardArray else STREAM]
    assert x.exported_to == {Tensor: [], CuPyArray: [STREAM], StandardArray: [1]}[kind]
    assert not [name for name in mock_driver.calls if name.startswith("cuMem")]
    assert ("cuStreamSynchronize" in mock_driver.calls) == (kind is StandardArray)


def test_a_repeated_call_only_launches(mock_driver):
    program, x, y = axpy(), Tensor.of(floats(4)), Tensor.of(floats(4))
    program.run(1, x, y)
    mock_driver.calls.clear()
    program.run(1, x, y)
    assert mock_driver.calls == ["cuCtxPushCurrent", "cuLaunchKernel", "cuCtxPopCurrent"]
    program.run(10, x, y)
    program.run(1, Tensor.of(-floats(4)), y)
    np.testing.assert_array_equal(y.data, 12 * floats(4))
    assert "cuModuleLoadData" not in mock_driver.calls


def test_a_captured_call_replays_on_new_values(mock_driver):
    program, x, y = axpy(), Tensor.of(floats(4)), Tensor.of(floats(4))
    with mock_driver.capture() as graph:
        program.run(2, x, y)
    x.data[:] = 1
    for launch in graph * 2:
        launch()
    np.testing.assert_array_equal(y.data, floats(4) + 4)


@KINDS
def test_results_are_arrays_of_the_callers_library(kind):
    for returned, expected in ((("%y", Y), [0, 3, 6]), (("%x", X), [0, 2, 4])):
        (result,) = axpy(returned=returned).run(1, kind.of(floats(6))[::2], kind.of(floats(3)))
        assert type(result) is kind
        np.testing.assert_array_equal(result.data, expected)


def test_constants_and_numpy_inputs_are_uploaded():
    table = f"""%t = memref.get_global @table : memref<3xf32>
        %v = memref.cast %t : memref<3xf32> to {X}"""
    y = Tensor.of(floats(3))
    axpy(table, x="%v").run(10, y[:0], y)
    axpy().run(1, floats(3)[::-1], y)
    np.testing.assert_array_equal(y.data, [12, 22, 42])


@KINDS
@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (lambda x, y: (x[:3], y[1:4]), "in2 must start at a multiple of 16 bytes"),
        (lambda x, y: (x[:4], y[::2]), r"must have strides \[1\] in elements, not \[2\]"),
        (lambda x, y: (x[:3], y), "must be as long"),
        (lambda x, y: (y[3:7], y[:4]), "in2 is written, so it must not overlap in1"),
        (lambda x, y: (x.of(np.ones(8, np.int32)), y), "must have dtype float32, not int32"),
        (lambda x, y: (x, floats(8)), "in2 is written, so it must be on the GPU"),
    ],
)
def test_wrong_arrays_are_refused_before_a_launch(mock_driver, kind, arguments, message):
    with pytest.raises(RunError, match=message):
        axpy().run(1, *arguments(kind.of(floats(8)), kind.of(floats(8))))
    assert "cuLaunchKernel" not in mock_driver.calls


def test_the_cpu_does_not_take_device_arrays():
    with pytest.raises(RunError, match=r"in1 is on a device .* copy it to the CPU"):
        axpy().run(1, Tensor.of(floats(4)), floats(4), device="cpu")


def test_a_drivers_error_is_named(mock_driver):
    mock_driver.cuModuleLoadData = lambda *_: 222
    with pytest.raises(RunError, match=r"cannot load axpy: .*UNSUPPORTED_PTX_VERSION"):
        axpy().run(1, floats(4), floats(4))


def test_a_compiled_program_takes_tensors_and_keeps_their_maps(mock_driver):
    source = Path(__file__).parents[2] / "examples" / "dynamic_m.mlir"
    program, random = xdsl_mma.compile(source, target="sm_90a"), np.random.default_rng(0)
    arrays = [random.normal(size=s).astype(np.float16) for s in ((70, 64), (96, 64), (96,))]
    x, w, bias = map(Tensor.of, arrays)
    program.run(x, w, bias)
    assert mock_driver.calls.count("cuTensorMapEncodeTiled") == 3
    (y,) = program.run(x, w, bias)
    assert mock_driver.calls.count("cuTensorMapEncodeTiled") == 4  # The result is new.
    np.testing.assert_allclose(y.data, xdsl_mma.interpret(source, *arrays)[0], 2e-3, 2e-3)
    assert program.run(x[:0], w, bias)[0].shape == (0, 96)
