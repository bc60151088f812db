"""Curves, bars and the confusion matrix."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence

from rcnn_deploy.evaluation.errors.analysis import Confusion
from rcnn_deploy.evaluation.errors.causes import CAUSES
from rcnn_deploy.evaluation.report.markup import Content, Html, chip, short, table, tag
from rcnn_deploy.evaluation.wording import points

MOST_MATRIX_CLASSES = 20
_WIDTH, _HEIGHT = 440, 250

Curve = Iterable[tuple[float, float]]  # (x, y), each from 0 to 1


def line_chart(
    title: str, x_name: str, curves: Mapping[str, Curve], marks: Mapping[str, float] | None = None
) -> Html:
    """`marks` are named upright lines."""
    parts = []
    for step in range(6):
        x, y = _WIDTH * step // 5, _HEIGHT - _HEIGHT * step // 5
        parts += [
            tag("path", d=f"M0 {y}H{_WIDTH}", class_="grid"),
            tag("text", f"{20 * step}%", x=-8, y=y + 4, text_anchor="end"),
            tag("text", f"{step / 5:g}", x=x, y=_HEIGHT + 18, text_anchor="middle"),
        ]
    parts.append(tag("text", x_name, x=_WIDTH // 2, y=_HEIGHT + 38, text_anchor="middle"))
    for index, (name, at) in enumerate(sorted((marks or {}).items(), key=lambda mark: mark[1])):
        x, side = round(_WIDTH * at), -1 if at > 0.7 else 1
        place = {"x": x + 5 * side, "y": _HEIGHT - 24 + 16 * index}
        parts += [
            tag("path", d=f"M{x} 0V{_HEIGHT}", class_="mark"),
            tag("text", name, **place, text_anchor="start" if side > 0 else "end"),
        ]
    for index, curve in enumerate(curves.values()):
        parts.append(tag("polyline", points=_path(curve, _WIDTH, _HEIGHT), class_=f"line{index}"))
    view = f"-44 -10 {_WIDTH + 56} {_HEIGHT + 56}"
    key = (chip(name, f"line{index}") for index, name in enumerate(curves))
    return tag(
        "figure",
        tag("figcaption", tag("strong", title), key),
        tag("svg", parts, viewBox=view, class_="chart", role="img", aria_label=title),
    )


def by_recall(precision: Sequence[float]) -> Curve:
    return ((index / (len(precision) - 1), value) for index, value in enumerate(precision))


def sparkline(precision: Sequence[float]) -> Html:
    corners = _path([(0, 0), *by_recall(precision), (1, 0)], 100, 30)
    return tag("svg", tag("polygon", points=corners), viewBox="0 0 100 30", class_="spark")


def _path(curve: Curve, width: int, height: int) -> str:
    return " ".join(f"{width * x:.4g},{height * (1 - y):.4g}" for x, y in curve)


def share_bar(lost: Mapping[str, float], class_: str = "") -> Html:
    """The AP that is kept, then what each cause takes of the rest."""
    shares = [("correct", "AP", 1 - sum(lost.values()))]
    shares += [(cause.key, cause.name, lost[cause.key]) for cause in CAUSES]
    parts = (
        tag(
            "span",
            points(share) if class_ and share >= 0.04 else None,
            class_=colour,
            style=f"width:{share:.2%}",
            title=f"{name}: {points(share)}",
        )
        for colour, name, share in shares
    )
    return tag("div", parts, class_=f"bar {class_}")


def confusion_matrix(cells: Sequence[Confusion]) -> Html:
    """The classes with the most mix-ups get a row; the rest share one, and are put last."""
    mixed, seen = Counter[str](), Counter[str]()
    for cell in cells:
        for name in filter(None, (cell.labelled_as, cell.predicted_as)):
            seen[name] += cell.count
            if cell.labelled_as and cell.predicted_as and cell.labelled_as != cell.predicted_as:
                mixed[name] += cell.count
    ranked = sorted(seen, key=lambda name: (-mixed[name], -seen[name]))
    shown = sorted(ranked[:MOST_MATRIX_CLASSES], key=lambda name: -seen[name])
    titles: list[Content] = [short(name, 24) for name in shown]
    titles.append(tag("em", f"{len(ranked) - len(shown):,} others"))
    rest, nothing = len(shown), len(shown) + 1
    place = {None: nothing} | {name: index for index, name in enumerate(shown)}
    counts, totals = Counter[tuple[int, int]](), Counter[int]()
    for cell in cells:
        row, column = (place.get(name, rest) for name in (cell.labelled_as, cell.predicted_as))
        counts[row, column] += cell.count
        totals[row] += cell.count

    def square(row: int, column: int) -> Html | None:
        if not (count := counts[row, column]):
            return None
        colour = "correct" if row == column else "wrong_class"
        colour = "background" if row == nothing else "missed" if column == nothing else colour
        style = f"--share:{12 + 58 * count / totals[row]:.0f}%"
        return tag(
            "span", f"{count:,}", class_=None if row == column == rest else colour, style=style
        )

    columns = [*range(rest + (len(ranked) > rest)), nothing]
    across, down = ([*titles, tag("em", last)] for last in ("not found", "no label"))
    return table(
        ["Labelled ↓ Predicted →", *(tag("span", across[column]) for column in columns)],
        ([down[r], *(square(r, c) for c in columns)] for r in columns if totals[r] or r == nothing),
        "matrix" + " upright" * (len(columns) > 7),
    )
