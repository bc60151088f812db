"""Curves and bars."""

from collections.abc import Iterable, Mapping, Sequence

from rcnn_deploy.evaluation.errors.causes import CAUSES
from rcnn_deploy.evaluation.report.markup import Html, chip, tag
from rcnn_deploy.evaluation.wording import points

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
            tag("text", f"{step / 5:g}", x=x, y=_HEIGHT + 22, text_anchor="middle"),
        ]
    parts.append(tag("text", x_name, x=_WIDTH // 2, y=_HEIGHT + 44, text_anchor="middle"))
    for index, (name, at) in enumerate(sorted((marks or {}).items(), key=lambda mark: mark[1])):
        x, side = round(_WIDTH * at), -1 if at > 0.7 else 1
        place = {"x": x + 5 * side, "y": _HEIGHT - 30 + 22 * index}
        parts += [
            tag("path", d=f"M{x} 0V{_HEIGHT}", class_="mark"),
            tag("text", name, **place, text_anchor="start" if side > 0 else "end"),
        ]
    for index, curve in enumerate(curves.values()):
        parts.append(tag("polyline", points=_path(curve, _WIDTH, _HEIGHT), class_=f"line{index}"))
    view = f"-58 -14 {_WIDTH + 70} {_HEIGHT + 66}"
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
            tag("strong", points(share)) if class_ else None,
            class_=colour,
            style=f"width:{share:.2%}",
            title=f"{name}: {points(share)}",
        )
        for colour, name, share in shares
    )
    return tag("div", parts, class_=f"bar {class_}")
