"""Sentences and tables, written once for a terminal, `repr` and a notebook."""

import io
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import rich.table
from rich.box import SIMPLE_HEAD
from rich.console import Console

from rcnn_deploy.core.errors import RcnnDeployError
from rcnn_deploy.core.progress import Caution
from rcnn_deploy.core.terminal import LastingConsole

# Markup is off, so brackets in a user's names and paths stay text.
_PLAIN: dict[str, Any] = dict.fromkeys(("markup", "highlight", "emoji", "force_jupyter"), False)
out, err = LastingConsole(**_PLAIN), LastingConsole(**_PLAIN, stderr=True)


class Table:
    def __init__(
        self, title: str, columns: Sequence[str], rows: Iterable[Iterable[object]]
    ) -> None:
        self.title, self.columns = title, columns
        self.rows = [[str(cell) for cell in row] for row in rows]

    def __rich__(self) -> rich.table.Table:
        table = rich.table.Table(
            *(rich.table.Column(column, overflow="fold") for column in self.columns),
            title=self.title,
            title_justify="left",
            title_style="bold",
            box=SIMPLE_HEAD,
        )
        for row in self.rows:
            table.add_row(*row)
        return table

    def __str__(self) -> str:
        text = io.StringIO()
        Console(**_PLAIN, file=text, width=100, color_system=None).print(self)
        return "\n".join(line.rstrip() for line in text.getvalue().splitlines())


Block = str | Table


class Report:
    """Something that prints as its `blocks`. A dataclass needs `repr=False` to inherit that."""

    def blocks(self) -> Iterable[Block]:
        raise NotImplementedError

    @property
    def error(self) -> RcnnDeployError | None:
        """What went wrong in a job that still has a result. A command ends with it."""
        return None

    def __repr__(self) -> str:
        return "\n".join(map(str, self.blocks()))

    def _repr_html_(self) -> str:
        # Without these classes, a notebook would typeset whatever lies between two dollar signs.
        return (
            f'<div class="tex2jax_ignore mathjax_ignore">{"".join(map(_html, self.blocks()))}</div>'
        )


def print_blocks(*blocks: Block) -> None:
    for block in blocks:
        if isinstance(block, Caution):
            err.print(block, soft_wrap=True, style="yellow")
        else:
            out.print(block, soft_wrap=isinstance(block, str))


def _html(block: Block) -> str:
    if isinstance(block, str):
        return f'<p style="white-space: pre-wrap">{escape(block)}</p>'
    rows = (
        "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"
        for tag, cells in [("th", block.columns), *(("td", row) for row in block.rows)]
    )
    return f"<table><caption>{escape(block.title)}</caption>{''.join(rows)}</table>"
