"""HTML in which every string is text unless `tag` made it."""

import re
from collections.abc import Iterable, Sequence
from html import escape

_LONGEST_NAME = 60


class Html(str):
    """Markup, which is not escaped again."""


Content = str | Iterable["Content"] | None


def tag(name: str, /, *content: Content, **attributes: object) -> Html:
    """`class_="a"` gives class="a", and `text_anchor` gives text-anchor."""
    written = "".join(
        f' {key.rstrip("_").replace("_", "-")}="{escape(str(value))}"'
        for key, value in attributes.items()
        if value is not None
    )
    return Html(f"<{name}{written}>{_joined(content)}</{name}>")


def _joined(content: Content) -> str:
    if isinstance(content, str):
        return content if isinstance(content, Html) else escape(content)
    return "".join(map(_joined, content or ()))


def table(columns: Sequence[str], rows: Iterable[Iterable[Content]], class_: str = "") -> Html:
    """A row's first cell heads it. In a "stacking" table, the others name their columns."""
    head = tag("tr", (tag("th", tag("span", column)) for column in columns))
    names = [column if "stacking" in class_.split() else None for column in columns[1:]]
    body = (
        tag(
            "tr",
            tag("th", first),
            (tag("td", c, data_name=name) for name, c in zip(names, cells, strict=True)),
        )
        for first, *cells in rows
    )
    whole = tag("table", tag("thead", head), tag("tbody", body), class_=class_ or None)
    return tag("div", whole, class_="scroll")


def section(anchor: str, title: str, explanation: str, *content: Content) -> Html:
    return tag(
        "section", tag("h2", title), tag("p", explanation, class_="lead"), content, id=anchor
    )


def with_options(text: str) -> list[str]:
    """Each `--option` as code, which a browser doesn't break at its hyphens."""
    parts = re.split(r"(?<!\S)(--(?:set|from) [\w=]+|--[a-z][a-z-]*)", text)
    return [tag("code", part) if index % 2 else part for index, part in enumerate(parts)]


def chip(text: str, colour: str) -> Html:
    """`text` beside a swatch. `colour` is a class of the style sheet."""
    return tag("span", text, class_=f"chip {colour}")


def short(name: str, longest: int = _LONGEST_NAME) -> str:
    """Cut in the middle, as names most often differ at their ends."""
    return name if len(name) <= longest else f"{name[: longest // 2]}…{name[1 - longest // 2 :]}"
