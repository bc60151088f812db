"""A comparison of two models in words, and against an allowed loss. A change is new minus old."""

from collections.abc import Iterator
from typing import Any

from rcnn_deploy.core.errors import listing
from rcnn_deploy.core.reports import Caution, Table
from rcnn_deploy.evaluation.errors.causes import CAUSES
from rcnn_deploy.evaluation.errors.change import MOST_THRESHOLD_COST
from rcnn_deploy.evaluation.errors.comparison import Comparison
from rcnn_deploy.evaluation.wording import counted, percent, points, signed_points


def verdict(comparison: Comparison) -> str:
    new, old, change = comparison.model.name, comparison.other.name, comparison.change
    figure = f"{comparison.kind} AP changes by {signed_points(change.ap)} points"
    interval = (
        f"95% confidence interval {signed_points(change.low)} to {signed_points(change.high)}"
    )
    if (change.low, change.high) == (-1, 1):
        interval = "there are too few labelled photos for a confidence interval"
    opening = {
        "better": f"{new} is better than {old}",
        "worse": f"{new} is worse than {old}",
        "same": f"{new} scores the same as {old}",
        "unclear": f"These photos can't tell whether {new} is better or worse than {old}",
    }[change.verdict]
    return f"{opening}: {figure} ({interval})."


def hidden_losses(comparison: Comparison, allowed: float = 0) -> Iterator[str]:
    """What the new model has lost that the change in AP does not show. `allowed` is in points."""
    new, old = comparison.model, comparison.other
    if comparison.lost_classes:
        yield Caution(
            f"{new.name} has no class {listing(comparison.lost_classes, 10)}, which {old.name} has "
            "and the data has objects of. The change in AP leaves that out."
        )
    if comparison.lost_masks:
        yield Caution(
            f"{new.name} gives no masks, and {old.name} does. If that is meant, give --boxes-only."
        )
    if new.threshold_cost - old.threshold_cost > max(MOST_THRESHOLD_COST, allowed / 100):
        yield Caution(
            f"The scores of {new.name} don't suit its threshold of {new.counts.threshold:g}, which "
            f"AP ignores: its F1 is {percent(new.counts.f1)}, and another threshold would give "
            f"{percent(new.counts.f1 + new.threshold_cost)}."
        )


def objections(comparison: Comparison, max_ap_loss: float) -> list[str]:
    """Why the new model fails `--max-ap-loss`, which is in points. Nothing if it passes."""
    found, loss = list(hidden_losses(comparison, max_ap_loss)), -100 * comparison.change.ap
    if round(loss, 6) > max_ap_loss:
        found.insert(
            0,
            f"{comparison.model.name} loses {loss:.2f} points of {comparison.kind} AP against "
            f"{comparison.other.name}, and --max-ap-loss allows {max_ap_loss:g}.",
        )
    return found


def allowance(comparison: Comparison, max_ap_loss: float) -> str:
    """For a model that passes: whether the photos are enough to be sure of that."""
    within = f"The change is within --max-ap-loss {max_ap_loss:g}"
    if round(-100 * comparison.change.low, 6) <= max_ap_loss:
        return f"{within}."
    return Caution(
        f"{within}, but these photos can't rule out a loss of {points(-comparison.change.low)} "
        "points. More labelled photos would narrow that."
    )


def comparison_table(comparison: Comparison) -> Table:
    sides = comparison.model, comparison.other

    def row(name: str, values: list[Any], scale: int = 100, decimals: int = 1) -> list[str]:
        cells = ["–" if value is None else f"{scale * value:z,.{decimals}f}" for value in values]
        change = "–" if None in values else f"{scale * (values[0] - values[1]):+z,.{decimals}f}"
        return [name, *cells, change]

    rows = [
        row(f"{kind} AP{suffix}", [side.scores.ap(kind, suffix) for side in sides])
        for kind in dict.fromkeys(("box", comparison.kind))
        for suffix in ("", "50")
    ]
    rows += [row(f"AP lost: {c.name}", [side.causes[c.key].ap for side in sides]) for c in CAUSES]
    rows += [
        row("score threshold", [side.counts.threshold for side in sides], 1, 2),
        row("precision, %", [side.counts.precision for side in sides]),
        row("recall, %", [side.counts.recall for side in sides]),
        row("false predictions", [side.counts.false for side in sides], 1, 0),
        row("found by it alone", [side.found_alone for side in sides], 1, 0),
    ]
    classes = counted(len(sides[0].scores.by_class), "class")
    title = f"Both models, on {classes}; a change is the first minus the second"
    return Table(title, ["", *(side.name for side in sides), "change"], rows)


def comparison_summary(comparison: Comparison) -> str:
    photos = counted(comparison.model.scores.images, "photo")
    summary = f"The models visibly differ in {len(comparison.photos):,} of {photos}."
    if comparison.mutual_iou is None:
        return summary
    return (
        f"{summary} On the objects that both find, their predictions have a mean IoU of "
        f"{comparison.mutual_iou:.3f}, and scores {comparison.score_gap:.3f} apart."
    )
