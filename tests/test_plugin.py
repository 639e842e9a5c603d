"""What having the plugin installed does to stock `xdsl-opt`."""

import os
import subprocess
import sys
from pathlib import Path

XDSL_OPT = Path(sys.executable).with_name("xdsl-opt")
LOAD = """
import sys, time, xdsl.xdsl_opt_main
before, hook, start = set(sys.modules), sys.excepthook, time.process_time()
import xdsl_mma.plugin
assert sys.excepthook is hook
print(time.process_time() - start, *set(sys.modules) - before)
"""


def test_loading_it_is_quick_and_loads_no_dialect_or_pass():
    seconds, *modules = subprocess.check_output([sys.executable, "-c", LOAD], text=True).split()
    assert float(seconds) < 0.05
    assert [name for name in modules if not name.startswith("xdsl_mma")] == []
    assert [name for name in modules if name.count(".") > 2 or ".dialects." in name] == []


def test_a_compile_error_has_no_traceback_unless_asked():
    def failure(**variables):
        command = XDSL_OPT, "-p", "mma-select-function{function=g}"
        source, environment = "func.func @f() { return }", os.environ | variables
        done = subprocess.run(
            command, input=source, env=environment, text=True, capture_output=True
        )
        assert done.returncode == 1
        return done.stderr

    (line,) = failure(XDSL_MMA_TRACEBACK="").splitlines()
    assert ": error: " in line
    assert "Traceback" in failure(XDSL_MMA_TRACEBACK="1")
