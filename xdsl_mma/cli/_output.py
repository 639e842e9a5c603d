"""The layout of what commands print."""

import textwrap


def say(label: str, text: str, indent: int = 0) -> None:
    """Prints `text` in a column of its own, beside `label`."""
    lead = f"{'':{indent}}{label:12} "
    lines = textwrap.wrap(text, 100 - len(lead), break_long_words=False, break_on_hyphens=False)
    print(lead + f"\n{'':{len(lead)}}".join(lines), flush=True)


def printable(text: str) -> str:
    """A user's text, without the characters that a terminal would obey."""
    return "".join(c if c.isprintable() else " " if c.isspace() else "?" for c in text)
