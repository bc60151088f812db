"""Writes the signatures in docs/python.md from the code: `python -m tests.signatures_page`.

The rest of the page is written by hand. A signature is a `text` block that starts with a public
name and a bracket, so to add one, write such a block with nothing between its brackets.
"""

import inspect
import re
import textwrap
from operator import attrgetter
from pathlib import Path

import rcnn_deploy

PAGE = Path(__file__).parent.parent / "docs/python.md"
BLOCK = re.compile(r"^```text\n([\w.]+\(.*?\))\n```$", re.DOTALL | re.MULTILINE)
NAME = re.compile(r"^([\w.]+)\(", re.MULTILINE)
WIDTH = 88


def signature(name):
    """The call as it is defined, without types, and with `**reading` not spelt out."""
    function = inspect.unwrap(attrgetter(name)(rcnn_deploy))
    parts = []
    for parameter in inspect.signature(function).parameters.values():
        if parameter.kind is parameter.KEYWORD_ONLY and "*" not in parts:
            parts.append("*")
        if callable(parameter.default) and parameter.default is not parameter.empty:
            parts.append(f"{parameter.name}=...")
        elif parameter.name != "self":
            parts.append(str(parameter.replace(annotation=parameter.empty)).replace("'", '"'))
    call = f"{name}({', '.join(parts)})"
    return textwrap.fill(call, WIDTH, subsequent_indent="    ", break_on_hyphens=False)


def refreshed(page):
    def rewrite(block):
        return "\n".join(["```text", *map(signature, NAME.findall(block[1])), "```"])

    return BLOCK.sub(rewrite, page)


if __name__ == "__main__":
    PAGE.write_text(refreshed(PAGE.read_text("utf-8")), "utf-8")
