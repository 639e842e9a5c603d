import io
import shutil
import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from xdsl_mma.cli import main


@pytest.fixture
def cli(tmp_path, monkeypatch, capsys):
    """Runs `xdsl-mma` among copies of the examples, and checks its exit status."""
    shutil.copytree(Path(__file__).parents[2] / "examples", tmp_path, dirs_exist_ok=True)
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("XDSL_MMA_TRACEBACK", raising=False)

    def run(*arguments, status=0, stdin="", is_bug=False):
        piped = stdin.encode() if isinstance(stdin, str) else stdin
        monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(piped)))
        try:
            got = main([str(argument) for argument in arguments])
        except SystemExit as exit:
            got = exit.code
        out, err = capsys.readouterr()
        assert got == status, out + err
        assert "Traceback" not in err and ("internal error" in err) == is_bug, err
        return SimpleNamespace(out=out, err=err, words=" ".join(out.split()))

    return run
