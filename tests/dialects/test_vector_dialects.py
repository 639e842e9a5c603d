"""`vector`, `arith`, `math`, `scf` and `memref`, beside MLIR 22 and beside stock xDSL."""

import io
import re
import shutil
import subprocess
from pathlib import Path

import pytest
from xdsl.context import Context
from xdsl.dialects import get_all_dialects
from xdsl.parser import Parser
from xdsl.passes import PassPipeline
from xdsl.printer import Printer
from xdsl.transforms import get_all_passes

import xdsl_mma

HERE = Path(__file__).parent
MLIR_OPT = shutil.which("mlir-opt-22")
needs_mlir = pytest.mark.skipif(not MLIR_OPT, reason="needs mlir-opt-22")


def mlir_opt(text, *flags):
    return subprocess.run([MLIR_OPT, *flags], input=text, capture_output=True, text=True)


def printed(text, pipeline="", *, generic=False, context=None):
    context = context or xdsl_mma.context()
    module = Parser(context, text).parse_module()
    module.verify()
    PassPipeline.parse_spec(get_all_passes(), pipeline).apply(context, module)
    module.verify()
    Printer(stream := io.StringIO(), print_generic_format=generic).print_op(module)
    return stream.getvalue()


@needs_mlir
@pytest.mark.parametrize("dialect", ["vector", "arith", "math", "scf", "memref"])
def test_mlir_reads_back_the_same(dialect):
    text = (HERE.parent / "filecheck" / "dialects" / dialect / "ops.mlir").read_text()
    custom, generic = (mlir_opt(text, *flags).stdout for flags in ([], ["--mlir-print-op-generic"]))
    assert f"{dialect}." in custom
    for ours in printed(custom), printed(custom, generic=True), printed(generic):
        assert mlir_opt(ours).stdout == custom


def read_invalid():
    """Each op of the list in a function, with its message and whether MLIR refuses it too."""
    text = (HERE / "vector_dialects_invalid.txt").read_text()
    aliases = "".join(re.findall(r"^[!#].*\n", text, re.MULTILINE))
    for op, mark, message in re.findall(r"^(\w.*)\n  ([-+]) (.*)", text, re.MULTILINE):
        names = sorted(set(re.findall(r"%([a-z]+)\b", op)))
        arguments = ", ".join(f"%{name}: !{name}" for name in names)
        yield f"{aliases}func.func @f({arguments}) {{ {op} return }}", message, mark == "-"


INVALID = list(read_invalid())


@pytest.mark.parametrize(("text", "message", "_"), INVALID, ids=[case[1] for case in INVALID])
def test_verifier(text, message, _):
    with pytest.raises(xdsl_mma.CompileError, match=re.escape(message)):
        xdsl_mma.parse(text)


@needs_mlir
def test_mlir_refuses_the_same():
    cases = [(text.replace("\n", " "), message) for text, message, both in INVALID if both]
    errors = mlir_opt("\n// -----\n".join(text for text, _ in cases), "--split-input-file").stderr
    refused = {int(line) // 2 for line in re.findall(r"<stdin>:(\d+):\d+: error", errors)}
    assert [message for number, (_, message) in enumerate(cases) if number not in refused] == []


@pytest.mark.parametrize(
    "pipeline",
    ["", "canonicalize", "convert-scf-to-cf", "scf-for-loop-unroll", "convert-memref-to-ptr"],
)
@pytest.mark.parametrize("generic", [False, True])
def test_stock_ir_prints_as_without_the_plugin(pipeline, generic):
    stock = Context()
    for name, dialect in get_all_dialects().items():
        stock.register_dialect(name, dialect)
    assert stock.get_optional_op("vector.contract") is None
    text = (HERE / "vector_dialects_stock.mlir").read_text()
    expected = printed(text, pipeline, generic=generic, context=stock)
    assert printed(text, pipeline, generic=generic) == expected


@pytest.mark.parametrize(
    ("stays", "body"),
    [
        (
            "scf.for unsigned",
            """%from = arith.constant 1 : i8
            %to = arith.constant -1 : i8
            scf.for unsigned %k = %from to %to step %from : i8 { vector.print %k : i8 }""",
        ),
        (
            "arith.cmpi",
            """%same = arith.cmpi eq, %v, %v : vector<3xi8>
            vector.print %same : vector<3xi1>""",
        ),
        (
            "%whole = vector.reduction",
            """%part = vector.mask %mask { vector.reduction <add>, %v : vector<3xi8> into i8 }
              : vector<3xi1> -> i8
            %whole = vector.reduction <add>, %v : vector<3xi8> into i8
            vector.print %part : i8
            vector.print %whole : i8""",
        ),
        (
            "%after = vector.load",
            """%before = vector.load %m[%i] : memref<9xi8>, vector<3xi8>
            vector.mask %mask { vector.transfer_write %v, %m[%i] : vector<3xi8>, memref<9xi8> }
              : vector<3xi1>
            %after = vector.load %m[%i] : memref<9xi8>, vector<3xi8>
            vector.print %before : vector<3xi8>
            vector.print %after : vector<3xi8>""",
        ),
    ],
    ids=["unsigned loop", "vector comparison", "masked twin", "load after a masked write"],
)
def test_stock_passes_keep_what_they_would_misread(stays, body):
    text = f"""func.func @f(%v: vector<3xi8>, %mask: vector<3xi1>, %m: memref<9xi8>, %i: index) {{
      %unused = vector.load %m[%i] : memref<9xi8>, vector<2xi8>
      {body}
      return
    }}"""
    result = printed(text, "canonicalize,cse,dce")
    assert stays in result
    assert "%unused" not in result
