"""Terminal output. Markup is off, so brackets in a user's names and paths stay text."""

from __future__ import annotations

import shlex
from collections.abc import Iterable, Sequence

from rich.box import SIMPLE_HEAD
from rich.console import Console
from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TextColumn,
    TimeRemainingColumn,
)
from rich.table import Table

out = Console(markup=False, highlight=False, emoji=False)
err = Console(markup=False, highlight=False, emoji=False, stderr=True)


def say(text: str) -> None:
    out.print(text, soft_wrap=True)


def warn(text: str) -> None:
    err.print(text, soft_wrap=True, style="yellow")


def show_table(title: str, columns: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    table = Table(title=title, title_justify="left", title_style="bold", box=SIMPLE_HEAD)
    for column in columns:
        table.add_column(column, overflow="fold")
    for row in rows:
        table.add_row(*(str(cell) for cell in row))
    out.print(table)


def suggest(*arguments: object) -> None:
    """Print the command to run next, quoted so that it can be pasted into a shell."""
    say("Next: " + shlex.join(["rcnn-deploy", *(str(argument) for argument in arguments)]))


def progress_bar() -> Progress:
    """A bar on stderr that disappears when done, and stays out of redirected output."""
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(),
        MofNCompleteColumn(),
        TimeRemainingColumn(),
        console=err,
        transient=True,
        disable=not err.is_terminal,
    )
