"""Respells the MLIR of 2021 to 2025 as MLIR 22 does, and remembers where each part came from."""

import re
from bisect import bisect_right
from collections.abc import Callable
from dataclasses import dataclass
from re import Match

from xdsl_mma._reader._lexer import STRING
from xdsl_mma._reader._text import SourceText

_WORD = r"(?<![\w.$%@^-])"
_VALUE = r"%[\w$.-]++(?:#\d++)?"
_RESULT = rf"(?P<result>{_VALUE})\s*+=\s*+"
_VECTOR = r"(?P<type>vector<(?P<dims>(?:(?:\d++|\[\d++\])x)*+)(?P<element>\w++)>)"
_POSITION = rf"\[\s*+(?:(?P<index>{_VALUE})\s*+:\s*+(?P<index_type>\w++))?\s*+\]"
_KIND = r"(?P<kind>add|mul|and|or|xor|(?:min|max)(?:f|si|ui|numf|imumf))\b"
_ANY_KIND = rf'(?:#vector\.kind<|<|")?{_KIND}[>"]?'
_STANDARD = "(?:add|sub|mul|cmp)[fi]|divf|negf|index_cast|select|constant"


def _kind(match: Match[str]) -> str:
    return re.sub(r"^(min|max)f$", r"\1imumf", match["kind"])


def _extract(match: Match[str]) -> str:
    indices = len(match["position"].split(",")) if match["position"].strip() else 0
    rest = match["dims"].split("x")[indices:-1]
    result = f"vector<{'x'.join(rest)}x{match['element']}>" if rest else match["element"]
    return f"{match['head']}{result} from {match['type']}"


def _element_access(match: Match[str]) -> str:
    """`vector.extract` and `vector.insert` take only an `index` as a position."""
    index, cast = match["index"] or "", ""
    if index and match["index_type"] != "index":
        index = f"%legacy.{match.start()}"
        cast = f"{index} = arith.index_cast {match['index']} : {match['index_type']} to index "
    link = "from" if match["verb"] == "extract" else "into"
    return match.expand(
        rf"{cast}\g<result> = vector.\g<verb> \g<operands>[{index}] : \g<element> {link} \g<type>"
    )


def _neutral(kind: str, element: str) -> str:
    if (bits := re.fullmatch(r"i(\d{1,3})|index", element)) is not None:
        top = 1 << max(int(bits[1] or 64) - 1, 0)
        return str({"mul": 1, "and": -1, "minui": -1, "maxsi": -top, "minsi": top - 1}.get(kind, 0))
    infinity = {"f16": 0x7C00, "bf16": 0x7F80, "f32": 0xFF << 23, "f64": 0x7FF << 52}
    if kind.startswith(("min", "max")) and element in infinity:
        sign = 1 << infinity[element].bit_length() if kind.startswith("max") else 0
        return hex(sign | infinity[element] | kind.endswith("numf"))
    return "1.0" if kind == "mul" else "0.0"


def _reduction_without_start(match: Match[str]) -> str:
    start, value = f"%legacy.{match.start()}", _neutral(_kind(match), match["element"])
    value = f"dense<{value}>" if match["to"].startswith("vector") else value
    return match.expand(
        rf"{start} = arith.constant {value} : \g<to> "
        rf"\g<result> = vector.multi_reduction <{_kind(match)}>, \g<source>, {start} \g<rest>"
    )


def _transposed_matmul(match: Match[str]) -> str:
    batch = "b, " if match["batch"] else ""
    factors = ("k, m", "k, n") if match["operand"] == "a" else ("m, k", "n, k")
    maps = (f"affine_map<({batch}m, n, k) -> ({batch}{axes})>" for axes in (*factors, "m, n"))
    return f"linalg.{match['batch'] or ''}matmul indexing_maps = [{', '.join(maps)}]"


def _expansion(match: Match[str]) -> str:
    return f"{match['head']} output_shape [{match['dims'][:-1].replace('x', ', ')}] {match['rest']}"


# At each place in the text, the first pattern that matches applies.
_SPELLINGS: dict[str, str | Callable[[Match[str]], str]] = {
    rf"{_WORD}(?:builtin\.)?func(?=\s++(?:private\s++|public\s++)?@)": "func.func",
    rf'{_WORD}(?P<quote>"?)spv\.(?P<rest>[\w.]++)(?P=quote)': lambda match: (
        match[0].replace("spv.", "spirv.").replace(".GLSL.", ".GL.").replace(".OCL.", ".CL.")
    ),
    rf"gpu\.subgroup_mma_elementwise\s++(?P<operands>{_VALUE}(?:\s*+,\s*+{_VALUE})?)"
    r'\s*+\{\s*+operation\s*+=\s*+"(?P<kind>\w++)"\s*+\}': lambda match: (
        f"gpu.subgroup_mma_elementwise {match['kind'].lower()} {match['operands']}"
    ),
    r'(?P<head>=\s*+"?)(?:arith\.|std\.)?(?P<name>max|min)f(?P<tail>"|\s++(?=%))': (
        r"\g<head>arith.\g<name>imumf\g<tail>"
    ),
    rf"(?P<head>=\s*+)(?:std\.)?(?P<name>{_STANDARD})(?=\s)": r"\g<head>arith.\g<name>",
    rf"{_RESULT}vector\.(?P<verb>extract|insert)element\s++"
    rf"(?P<operands>{_VALUE}(?:\s*+,\s*+{_VALUE})?)\s*+{_POSITION}\s*+:\s*+{_VECTOR}": (
        _element_access
    ),
    rf"{_WORD}(?:vector\.)?splat\s++(?P<value>{_VALUE})\s*+:\s*+{_VECTOR}": (
        r"vector.broadcast \g<value> : \g<element> to \g<type>"
    ),
    rf"(?P<head>vector\.extract\s++{_VALUE}\s*+\[(?P<position>[^\[\]]*+)\]\s*+:\s*+)"
    rf"{_VECTOR}(?!\s*+from)": _extract,
    rf"{_RESULT}vector\.multi_reduction\s*+{_ANY_KIND}\s*+,\s*+(?P<source>{_VALUE})\s*+"
    rf"(?P<rest>\[[^\[\]]*+\]\s*+:\s*+{_VECTOR}\s*+to\s++(?P<to>vector<[^<>]*+>|\w++))": (
        _reduction_without_start
    ),
    rf"(?P<name>vector\.(?:multi_)?reduction)(?:\s++|(?=<)){_ANY_KIND}": lambda match: (
        match[0]
        if f"<{_kind(match)}>" == match[0].split()[-1]
        else f"{match['name']} <{_kind(match)}>"
    ),
    rf"{_WORD}kind\s*+=\s*+{_ANY_KIND}": lambda match: (
        match[0]
        if match[0].endswith(f"kind<{_kind(match)}>")
        else f"kind = #vector.kind<{_kind(match)}>"
    ),
    r'(?<!")linalg\.(?P<batch>batch_)?matmul_transpose_(?P<operand>[ab])\b': _transposed_matmul,
    rf"(?P<head>expand_shape\s++{_VALUE}\s*+\[(?:[\s,]|\[[\d\s,]*+\])*+\])\s*+"
    r"(?P<rest>:[^%{}]{1,400}?\binto\s++(?:tensor|memref)<(?P<dims>(?:\d++x)++))(?!\?)": _expansion,
    rf"//[^\n]*+|{STRING}": r"\g<0>",
}
_RULES = [(re.compile(pattern), replacement) for pattern, replacement in _SPELLINGS.items()]
_CANDIDATE = re.compile(
    r'//|["=%]|\b(?:builtin|func|spv|gpu|vector|splat|kind|linalg|expand_shape)\b'
)


@dataclass(frozen=True)
class _Change:
    start: int
    stop: int
    old_start: int
    old_stop: int


@dataclass(frozen=True)
class Respelled(SourceText):
    """Text whose positions are those of `original`."""

    original: SourceText
    changes: list[_Change]

    def line_and_column(self, offset: int) -> tuple[int, int]:
        if before := bisect_right(self.changes, offset, key=lambda change: change.start):
            last = self.changes[before - 1]
            offset = last.old_start if offset < last.stop else last.old_stop + offset - last.stop
        return self.original.line_and_column(offset)

    def first_change(self) -> tuple[str, str]:
        """Its position, and the old text."""
        first = self.changes[0]
        old = self.original.text[first.old_start : first.old_stop]
        return self.position(first.start), " ".join(old.lstrip("= ").split())


def modernise(source: SourceText) -> Respelled | None:
    """The text in today's spelling, or None if it has no older one."""
    text, parts, changes = source.text, list[str](), list[_Change]()
    copied = growth = offset = 0
    while (candidate := _CANDIDATE.search(text, offset)) is not None:
        offset = candidate.end()
        for pattern, replacement in _RULES:
            if (match := pattern.match(text, candidate.start())) is not None:
                new = (
                    match.expand(replacement)
                    if isinstance(replacement, str)
                    else replacement(match)
                )
                start, offset = match.span()
                if new != match[0]:
                    parts += text[copied:start], new
                    changes.append(
                        _Change(start + growth, start + growth + len(new), start, offset)
                    )
                    copied, growth = offset, growth + len(new) - len(match[0])
                break
    if not changes:
        return None
    return Respelled(source.name, "".join(parts) + text[copied:], source, changes)
