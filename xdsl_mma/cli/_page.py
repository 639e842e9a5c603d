"""The page of `xdsl-mma explain --html`.

It is built as a tree and then serialised, so no text of the user's can become markup.
"""

from collections.abc import Sequence
from typing import Any
from xml.etree.ElementTree import Element, tostring

from xdsl_mma.cli._facts import in_words
from xdsl_mma.cli._pictures import add, figures

_STYLE = """
:root { color-scheme: light dark; --line: #8884; --soft: #8881; }
body { font: 15px/1.5 system-ui, sans-serif; max-width: 73rem; margin: 2rem auto; padding: 0 1rem; }
h1, h2, td { overflow-wrap: anywhere; }
h2 { border-bottom: 1px solid var(--line); margin-top: 2.5rem; }
th { text-align: left; vertical-align: top; padding-right: 1.5rem; white-space: nowrap; }
pre { background: var(--soft); font-size: 12px; overflow: auto; max-height: 80vh; padding: .75rem; }
summary { cursor: pointer; padding: .15rem 0; }
small, figcaption { opacity: .75; font-size: 13px; }
.figures { display: flex; flex-wrap: wrap; gap: 1.5rem 2.5rem; }
figure { margin: 0; max-width: 100%; }
figcaption { width: 0; min-width: max(100%, 15rem); }
svg { display: block; max-width: 100%; height: auto; margin-bottom: .4rem; }
svg rect { stroke: Canvas; }
svg text { font: 10px ui-monospace, monospace; text-anchor: middle; dominant-baseline: central; }
"""
_POLICY = "default-src 'none'; style-src 'unsafe-inline'"


def page(
    explanation: dict[str, Any], stages: Sequence[tuple[str, str]], texts: Sequence[str]
) -> str:
    """`stages` has the name of each pass and the IR after it, and `texts` each kernel's code."""
    title = f"{explanation['function']} for {explanation['target']}"
    html = Element("html", lang="en")
    head, body = add(html, "head"), add(html, "body")
    add(head, "meta", charset="utf-8")
    add(head, "meta", name="viewport", content="width=device-width, initial-scale=1")
    add(head, "meta", content=_POLICY).set("http-equiv", "Content-Security-Policy")
    add(head, "title", title)
    add(head, "style", _STYLE)
    add(body, "h1", title)

    if not explanation["remarks"]:
        add(body, "p", "No remarks: the compiler took no slow path.")
    else:
        add(body, "h2", "Remarks")
    for remark in explanation["remarks"]:
        place = f"Line {remark['line']} of {remark['file']}: " if remark["file"] else ""
        add(body, "p", place + remark["message"])
        if remark["source"]:
            add(body, "pre", remark["source"])
    for facts, text in zip(explanation["kernels"], texts):
        _add_kernel(body, facts, text)

    add(body, "h2", "The IR after each pass")
    for i, (name, ir) in enumerate(stages):
        if i and ir == stages[i - 1][1]:
            add(add(body, "div"), "small", f"{name} changes nothing")
        else:
            _add_listing(body, name, ir)
    return f"<!DOCTYPE html>\n{tostring(html, 'unicode', method='html')}\n"


def _add_kernel(body: Element, facts: dict[str, Any], text: str) -> None:
    add(body, "h2", f"Kernel {facts['name']}")
    table = add(body, "table")
    for label, words in in_words(facts):
        row = add(table, "tr")
        add(row, "th", label)
        add(row, "td", words)
    _add_listing(body, "The code", text)
    drawn = []
    for multiply in (facts["schedule"] or {}).get("multiplies", ()):
        if (unplaced := multiply | {"source": None}) in drawn:
            continue
        drawn.append(unplaced)
        for heading, pictures in figures(multiply):
            add(body, "h3", heading)
            add(body, "div", class_="figures").extend(pictures)


def _add_listing(body: Element, name: str, text: str) -> None:
    details = add(body, "details")
    add(add(details, "summary", f"{name} "), "small", f"{len(text.splitlines()):,} lines")
    add(details, "pre", text)
