"""What `evaluate` returns."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass

from rcnn_deploy.core.errors import listing
from rcnn_deploy.core.reports import Block, Caution, Report, Table
from rcnn_deploy.evaluation.average_precision import LOW_SCORE_THRESHOLD, Figures, Scores
from rcnn_deploy.evaluation.errors.analysis import Errors
from rcnn_deploy.evaluation.errors.causes import CAUSES, LEAST_COST
from rcnn_deploy.evaluation.errors.comparison import Comparison
from rcnn_deploy.evaluation.errors.suspects import class_doubts, count_doubts
from rcnn_deploy.evaluation.errors.verdict import (
    allowance,
    comparison_summary,
    comparison_table,
    hidden_losses,
    verdict,
)
from rcnn_deploy.evaluation.thresholds import F1_TOLERANCE
from rcnn_deploy.evaluation.wording import percent, points


@dataclass(frozen=True, repr=False)
class EvaluateResult(Report, Scores):
    left_out: int  # photos that the model trained on
    max_detections: int
    model_has_masks: bool
    errors: Errors
    comparison: Comparison | None = None
    max_ap_loss: float | None = None  # in points, if the comparison is held to one
    failures: tuple[str, ...] = ()  # why the model fails that, if it does
    report: str | None = None  # the page, if one was written
    score_threshold: float = LOW_SCORE_THRESHOLD

    @property
    def kinds(self) -> list[str]:
        return ["box"] if self.mask_ap is None else ["box", "mask"]

    def blocks(self) -> Iterator[Block]:
        fields = [(kind, suffix) for kind in self.kinds for suffix in ("", "50", "75")]

        def table(title: str, column: str, rows: Mapping[str, Figures]) -> Table:
            return Table(
                title,
                [column, "objects", *(f"{kind}\nAP{suffix}" for kind, suffix in fields)],
                (
                    [name, f"{row.objects:,}", *(points(row.ap(*field)) for field in fields)]
                    for name, row in rows.items()
                ),
            )

        yield table("COCO average precision by class", "class", self.by_class)
        yield table("By size: small is under 32² pixels, large over 96²", "size", self.by_size)
        causes = {cause.key: cause for cause in CAUSES}
        costliest = [
            [causes[key].name, points(cost.ap), points(cost.ap50), causes[key].remedy]
            for key, cost in list(self.errors.causes.items())[:3]
            if cost.ap >= LEAST_COST
        ]
        if costliest:
            title = f"What costs the most {self.errors.kind} AP"
            yield Table(title, ["cause", "AP", "AP50", "what to try"], costliest)
        if self.comparison:
            yield comparison_table(self.comparison)
            yield comparison_summary(self.comparison)
        overall = ", ".join(
            f"{k} AP {points(self.ap(k))} (AP50 {points(self.ap(k, '50'))})" for k in self.kinds
        )
        yield f"Overall: {overall}. Images: {self.images:,}. Objects: {self.objects:,}."
        counts = self.errors.counts
        yield (
            f"At the model's score threshold of {counts.threshold:g}, precision is "
            f"{percent(counts.precision)} and recall {percent(counts.recall)}. "
            + self.threshold_advice()
        ).rstrip()
        yield from self.remarks()
        if suspects := self.errors.suspect_labels:
            yield f"{count_doubts(suspects)} --report and --json say where they are."
        yield from self.conclusions()
        if self.report:
            yield f"Open {self.report} in a browser to see the mistakes."
        elif costliest or suspects:
            yield "To see the mistakes, add --report report.html."

    def conclusions(self) -> Iterator[str]:
        """What the comparison with another model comes to."""
        if self.comparison is None:
            return
        yield verdict(self.comparison)
        if self.failures:
            yield from map(Caution, self.failures)
        elif self.max_ap_loss is None:
            yield from hidden_losses(self.comparison)
        else:
            yield allowance(self.comparison, self.max_ap_loss)

    def threshold_advice(self) -> str:
        own = self.errors.counts
        best = next(
            (c for c in self.errors.by_threshold if c.threshold == self.best_threshold), None
        )
        if best is None:
            return ""
        if own.f1 >= best.f1 * (1 - F1_TOLERANCE):
            return "No other threshold has a clearly better F1."
        return (
            f"Predicting with --score-threshold {best.threshold:g} would raise F1 from "
            f"{percent(own.f1)} to {percent(best.f1)} on these photos."
        )

    def remarks(self) -> Iterator[str]:
        """What the figures leave out."""
        if self.truncated_images:
            yield Caution(
                f"In {self.truncated_images:,} of {self.images:,} images the model reached its cap "
                f"of {self.max_detections:,} detections, counting scores from "
                f"{self.score_threshold:g}. That can cost AP in crowded photos. To raise it, give "
                "--set max_detections=N when you export or evaluate the checkpoint."
            )
        yield from map(Caution, class_doubts(self.errors.suspect_labels))
        if names := self.unlabelled_classes:
            yield f"Not scored, as the data has none: {listing(names, 10)}."
        if names := self.unknown_classes:
            share = len(self.by_class) / (len(self.by_class) + len(names))
            as_zero = ", ".join(f"{k} AP {points(share * self.ap(k))}" for k in self.kinds)
            yield Caution(
                f"Not scored, as the model has no such class: {listing(names, 10)}. "
                f"Counting each as 0 would give {as_zero}."
            )
        if self.mask_ap is None:
            cause = "labels were read as" if self.model_has_masks else "model finds"
            yield f"No mask AP: the {cause} boxes only."
