"""Printing average precision."""

from __future__ import annotations

from collections.abc import Iterable

from rcnn_deploy.cli.console import say, show_table, warn
from rcnn_deploy.core.errors import listing
from rcnn_deploy.evaluation.average_precision import Figures, Scores


def show_scores(scores: Scores, max_detections: int) -> None:
    """Overall, by class and by size, in points out of 100 as papers give them."""
    kinds = ["box"] if scores.mask_ap is None else ["box", "mask"]
    fields = [(kind, suffix) for kind in kinds for suffix in ("", "50", "75")]

    def show(title: str, column: str, rows: Iterable[tuple[str, Figures]]) -> None:
        show_table(
            title,
            [column, "objects", *(f"{kind}\nAP{suffix}" for kind, suffix in fields)],
            (
                [
                    name,
                    f"{figures.objects:,}",
                    *(f"{100 * getattr(figures, f'{kind}_ap{s}'):.1f}" for kind, s in fields),
                ]
                for name, figures in rows
            ),
        )

    show("COCO average precision by class", "class", scores.by_class.items())
    show("By size: small is under 32² pixels, large over 96²", "size", scores.by_size.items())
    overall = ", ".join(
        f"{kind} AP {100 * getattr(scores, f'{kind}_ap'):.1f} "
        f"(AP50 {100 * getattr(scores, f'{kind}_ap50'):.1f})"
        for kind in kinds
    )
    say(f"Overall: {overall}. Images: {scores.images:,}. Objects: {scores.objects:,}.")
    if scores.truncated_images:
        warn(
            f"In {scores.truncated_images:,} of {scores.images:,} images the model reached its cap "
            f"of {max_detections:,} detections, which can cost AP. To raise it, give "
            "--set max_detections=N when you export or evaluate the checkpoint."
        )
    if names := scores.unlabelled_classes:
        say(f"Not scored, as the data has none: {listing(names, 10)}.")
    if names := scores.unknown_classes:
        share = len(scores.by_class) / (len(scores.by_class) + len(names))
        as_zero = ", ".join(
            f"{kind} AP {100 * share * getattr(scores, f'{kind}_ap'):.1f}" for kind in kinds
        )
        warn(
            f"Not scored, as the model has no such class: {listing(names, 10)}. "
            f"Counting each as 0 would give {as_zero}."
        )
