"""The package works where it is installed, with no checkout in sight."""

import os
import shutil
import subprocess
import sys
import sysconfig
import venv
from pathlib import Path

import pytest

from xdsl_mma.runtime import _tools

ROOT = Path(__file__).parent.parent
PIP = sys.executable, "-m", "pip", "--quiet", "--disable-pip-version-check"
OFFLINE = "--no-deps", "--no-index", "--no-build-isolation"


def run(*command, **keywords):
    done = subprocess.run(command, capture_output=True, text=True, **keywords)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


@pytest.fixture
def source(tmp_path):
    copy = tmp_path / "source"
    shutil.copytree(ROOT / "xdsl_mma", copy / "xdsl_mma", ignore=lambda *_: ["__pycache__"])
    for name in ("pyproject.toml", "README.md", "LICENSE", ".gitignore"):
        shutil.copy(ROOT / name, copy)
    return copy


def as_wheel(source):
    run(*PIP, "wheel", *OFFLINE, "--wheel-dir", source / "dist", source)
    (wheel,) = source.glob("dist/*-py3-none-any.whl")
    return wheel


def as_git_url(source):
    if not shutil.which("git"):
        pytest.skip("needs git")
    environment = {k: v for k, v in os.environ.items() if not k.startswith("GIT_")}
    git = "git", "-c", "user.name=test", "-c", "user.email=test@example.invalid"
    for step in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "--message", "All"]):
        run(*git, *step, cwd=source, env=environment)
    return f"git+{source.as_uri()}"


@pytest.mark.tools
@pytest.mark.parametrize(("package", "target"), [(as_wheel, "sm_80"), (as_git_url, "lavapipe")])
def test_an_installed_copy_checks_an_example(source, tmp_path, package, target):
    venv.create(home := tmp_path / "a venv")
    site = Path(sysconfig.get_path("purelib", vars={"base": home}))
    python = home / "bin" / "python"
    # It borrows our dependencies. A folder named this way has its own `.pth` files ignored.
    (site / "borrowed.pth").write_text(sysconfig.get_path("purelib"))
    wanted = package(source)
    run(python, *PIP[1:], "install", *OFFLINE, "--ignore-installed", "--no-compile", wanted)
    shipped = {file.relative_to(site) for file in site.glob("xdsl_mma/**/*.*")}
    assert shipped == {file.relative_to(source) for file in source.glob("xdsl_mma/**/*.*")}
    shutil.rmtree(source)

    shutil.copy(ROOT / "examples" / "tile.mlir", tmp_path)
    outside = {"cwd": tmp_path, "env": os.environ | {"XDSL_MMA_TOOLS": str(_tools.folder())}}
    assert str(site) in run(python, "-c", "import xdsl_mma; print(xdsl_mma.__file__)", **outside)
    report = run(home / "bin" / "xdsl-mma", "check", "tile.mlir", "--target", target, **outside)
    assert report.splitlines()[-1].startswith("ok ")
    opt = python, "-m", "xdsl.tools.xdsl_opt", "tile.mlir", "-p", "convert-vector-to-gpu"
    assert "gpu.subgroup_mma_compute" in run(*opt, **outside)
