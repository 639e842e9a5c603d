"""Damaged text gives a located error, or a module that prints and reads back.

The samples are the lit tests. `XDSL_MMA_MUTATIONS` sets how many damaged copies are tried.
"""

import os
import random
import re
from pathlib import Path

from xdsl_mma import CompileError, parse

TESTS = Path(__file__).parents[1]
TOKEN = re.compile(r'"[^"\n]*"|\d+|[%#@!^]?[A-Za-z_][\w.]*|%\d+|->|\S')
ODD = ["0", "-1", "99999999999999999999", "?", "[]", "{}", "()", "<", '""', "index", "1.5", "unit"]


def samples():
    """Each function and module at the top level of a test, after the aliases of its file."""
    for path in sorted(TESTS.rglob("*.mlir")):
        text = re.sub(r"//.*", "", path.read_text())
        aliases = dict(re.findall(r"^([#!]\w+) = (.*)", text, re.M))
        for sample in re.findall(r"^[\w.]*(?:func|module)\b.*?^\}", text, re.M | re.S):
            used = (f"{name} = {value}\n" for name, value in aliases.items() if name in sample)
            yield "".join(used) + sample


def mutate(text, choose):
    tokens = list(TOKEN.finditer(text))
    first = choose.randrange(len(tokens))
    token, near = tokens[first], tokens[min(first + choose.randint(1, 8), len(tokens) - 1)]
    alike = [t[0] for t in tokens if t[0][0] == token[0][0] or (t[0] + token[0]).isdigit()]
    middle, end = choose.choice(
        [
            ("", token.end()),
            ("", near.start()),
            (text[token.start() : near.start()], token.start()),
            (choose.choice(tokens)[0], token.end()),
            (choose.choice(alike), token.end()),
            (choose.choice(ODD), token.end()),
        ]
    )
    return text[: token.start()] + middle + text[end:]


def test_damaged_text():
    choose, texts = random.Random(0), list(samples())
    count, refused = int(os.environ.get("XDSL_MMA_MUTATIONS", "600")), 0
    for _ in range(count):
        text = mutate(choose.choice(texts), choose)
        try:
            module = parse(text)
        except CompileError as refusal:
            assert re.fullmatch(r"<string>:[1-9]\d*:[1-9]\d*: error: .+", str(refusal)), text
            refused += 1
        else:
            assert str(parse(printed := str(module))).count("\n") == printed.count("\n"), text
    assert 0 < refused < count
