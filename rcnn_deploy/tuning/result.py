"""Turning a finished search into a proven file and a report."""

import math
from collections.abc import Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import onnx_ir as ir

from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.errors import CheckFailedError, InputError
from rcnn_deploy.core.files.atomic import write_bytes
from rcnn_deploy.core.reports import Block, Caution, Report, Table
from rcnn_deploy.evaluation.average_precision import average_precision
from rcnn_deploy.exporting.exporter import Export
from rcnn_deploy.exporting.photos import spread
from rcnn_deploy.exporting.proof.gate import GATE_PHOTOS
from rcnn_deploy.tuning.moves import sacrifices
from rcnn_deploy.tuning.search import Search, Trial, paths

# Fewer labelled objects than this say little of a class.
LEAST_OBJECTS_A_CLASS = 10


@dataclass(frozen=True, repr=False)
class TuneResult(Report):
    path: Path
    plot: Path
    photos: Path  # the folder of the first one
    searched_images: int
    confirming_images: int
    trials: list[Trial]
    chosen: Trial
    budget: float
    uncertainty: float
    gave_up: list[str]
    caveats: list[str]

    def blocks(self) -> Iterator[Block]:
        yield Table(
            f"Each change on top of those kept before it, on {self.searched_images} images",
            ("Change", "Speed", "Box AP", "Mask AP", "Recall", "Precision", "Outcome"),
            (
                (
                    trial.name,
                    f"{trial.speedup:.2f}×",
                    f"{trial.verdict.box_ap:.1f}",
                    "" if trial.verdict.mask_ap is None else f"{trial.verdict.mask_ap:.1f}",
                    f"{trial.verdict.agreement.recall:.3f}",
                    f"{trial.verdict.agreement.precision:.3f}",
                    trial.outcome,
                )
                for trial in self.trials
            ),
        )
        if self.chosen is self.trials[0]:
            yield "No faster model held within the budget, so this is the original in float32."
        elif verdict := self.chosen.confirmation:
            yield (
                f"It is {self.chosen.speedup:.2f}× as fast. On {self.confirming_images} images "
                f"that the search didn't see, AP changes by {-verdict.ap_loss:+.1f} ± "
                f"{self.uncertainty:.1f}, and it finds {verdict.agreement.recall:.1%} of the "
                "original's objects. What it gave up:"
            )
        yield from (f"- {sacrifice}" for sacrifice in self.gave_up)
        yield from map(Caution, self.caveats)
        yield f"Wrote {self.path} and {self.plot}."

    def to_json(self) -> dict[str, Any]:
        def row(trial: Trial) -> dict[str, Any]:
            return {
                "name": trial.name,
                "outcome": trial.outcome,
                "speedup": trial.speedup,
                "search": asdict(trial.verdict),
                "confirmation": trial.confirmation and asdict(trial.confirmation),
            }

        return {
            "max_ap_loss": self.budget,
            "chosen": row(self.chosen) | self.chosen.info.model_dump(include={"precision", "spec"}),
            "ap_loss_uncertainty": self.uncertainty if math.isfinite(self.uncertainty) else None,
            "gave_up": self.gave_up,
            "caveats": self.caveats,
            "trials": [row(trial) for trial in self.trials],
        }


def conclude(search: Search, output: Path, plot: Path) -> TuneResult:
    """Write the fastest of the search's models that is confirmed and passes `export`'s checks."""
    while True:
        chosen, model, uncertainty = search.confirm()
        gave_up = sacrifices(search.trials[0].info, chosen.info, search.data)
        doubts = caveats(search, uncertainty)
        info = chosen.info.model_copy(update={"notes": (*gave_up, *doubts)})
        try:
            content = _proven(search, info, model)
            break
        except (CheckFailedError, InputError):  # The gate raises both.
            if model is None:
                raise
            chosen.outcome = "failed export's checks"
    write_bytes(output, content)
    files = output, plot, search.data.samples[0].path.parent
    images = len(search.searching.data), len(search.confirming.data)
    budget = search.confirming.budget
    return TuneResult(*files, *images, search.trials, chosen, budget, uncertainty, gave_up, doubts)


def _proven(search: Search, info: ModelInfo, model: ir.Model | None) -> bytes:
    network, plain = search.plain(info)
    photos = spread(paths(search.confirming.data), GATE_PHOTOS)
    export = Export(network, info, photos, device=search.device)
    content = export.prove(export.float32(plain))
    if model is None or info.precision == "fp32":
        return content
    return export.gated(model, content, photos)


def caveats(search: Search, uncertainty: float) -> list[str]:
    found = []
    judges = (search.searching, search.confirming)
    scores = [average_precision(judge.data, judge.original) for judge in judges]
    if absent := [c for c in scores[0].unlabelled_classes if c in scores[1].unlabelled_classes]:
        found.append(
            f"The data has no {', '.join(absent)}. The tuned model may be much worse at those."
        )
    counts = {
        name: sum(each.by_class[name].objects for each in scores if name in each.by_class)
        for name in scores[0].by_class | scores[1].by_class
    }
    if rare := [name for name, count in counts.items() if count < LEAST_OBJECTS_A_CLASS]:
        found.append(f"The data has under {LEAST_OBJECTS_A_CLASS} each of {', '.join(rare)}.")
    if uncertainty > search.confirming.budget:
        found.append(
            f"The data is too small to tell a loss of {search.confirming.budget:g} AP: on "
            f"{len(search.confirming.data)} confirming images, the loss is uncertain by "
            f"±{uncertainty:.1f}."
        )
    if search.timed_out:
        found.append("The time limit ended the search, so a faster model may exist.")
    return found
