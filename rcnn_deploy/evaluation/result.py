"""What `evaluate` returns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from rcnn_deploy.core.errors import listing
from rcnn_deploy.core.reports import Block, Caution, Report, Table
from rcnn_deploy.evaluation.average_precision import LOW_SCORE_THRESHOLD, Figures, Scores


@dataclass(frozen=True, repr=False)
class EvaluateResult(Report, Scores):
    left_out: int  # photos that the model trained on
    max_detections: int
    model_has_masks: bool
    score_threshold: float = LOW_SCORE_THRESHOLD

    def blocks(self) -> Iterator[Block]:
        """In points out of 100, as papers give them."""
        kinds = ["box"] if self.mask_ap is None else ["box", "mask"]
        fields = [(kind, suffix) for kind in kinds for suffix in ("", "50", "75")]

        def points(figures: Figures, kind: str, suffix: str = "", share: float = 1) -> str:
            return f"{100 * share * getattr(figures, f'{kind}_ap{suffix}'):.1f}"

        def table(title: str, column: str, rows: Mapping[str, Figures]) -> Table:
            return Table(
                title,
                [column, "objects", *(f"{kind}\nAP{suffix}" for kind, suffix in fields)],
                (
                    [name, f"{row.objects:,}", *(points(row, *field) for field in fields)]
                    for name, row in rows.items()
                ),
            )

        yield table("COCO average precision by class", "class", self.by_class)
        yield table("By size: small is under 32² pixels, large over 96²", "size", self.by_size)
        overall = ", ".join(
            f"{k} AP {points(self, k)} (AP50 {points(self, k, '50')})" for k in kinds
        )
        yield f"Overall: {overall}. Images: {self.images:,}. Objects: {self.objects:,}."
        if self.truncated_images:
            yield Caution(
                f"In {self.truncated_images:,} of {self.images:,} images the model reached its cap "
                f"of {self.max_detections:,} detections, which can cost AP. To raise it, give "
                "--set max_detections=N when you export or evaluate the checkpoint."
            )
        if names := self.unlabelled_classes:
            yield f"Not scored, as the data has none: {listing(names, 10)}."
        if names := self.unknown_classes:
            share = len(self.by_class) / (len(self.by_class) + len(names))
            as_zero = ", ".join(f"{kind} AP {points(self, kind, share=share)}" for kind in kinds)
            yield Caution(
                f"Not scored, as the model has no such class: {listing(names, 10)}. "
                f"Counting each as 0 would give {as_zero}."
            )
        if self.mask_ap is None:
            cause = "labels were read as" if self.model_has_masks else "model finds"
            yield f"No mask AP: the {cause} boxes only."
