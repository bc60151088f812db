"""Turning a finished search into a proven file and a report."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import onnx_ir as ir

from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.errors import CheckFailedError, InputError
from rcnn_deploy.core.files.atomic import write_bytes
from rcnn_deploy.core.files.training_photos import write_record
from rcnn_deploy.core.reports import Block, Caution, Report, Table
from rcnn_deploy.exporting.exporter import Export
from rcnn_deploy.exporting.proof.gate import GATE_PHOTOS
from rcnn_deploy.exporting.tracing.convert import convert
from rcnn_deploy.network.checkpoint import save_checkpoint
from rcnn_deploy.network.model import MaskRCNN
from rcnn_deploy.tuning.moves import sacrifices
from rcnn_deploy.tuning.search import Search
from rcnn_deploy.tuning.trials import Trial, Trials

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
    checkpoint: Path
    # The original's, in points of box and mask AP, if the photos had no labels; see `proxy`.
    unsteadiness: Mapping[str, float] | None = None

    def blocks(self) -> Iterator[Block]:
        title = f"Each change on top of those kept before it, on {self.searched_images} images"
        yield Table(
            title + (", against the original's objects" if self.unsteadiness else ""),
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
            kind, by = "box" if verdict.mask_ap is None else "mask", "by"
            by += " an estimated" if self.unsteadiness else ""
            boxes = f" and box AP by {-verdict.box_ap_loss:+.1f}" if kind == "mask" else ""
            yield (
                f"It is {self.chosen.speedup:.2f}× as fast. On {self.confirming_images} images "
                f"that the search didn't see, {kind} AP changes {by} {-verdict.ap_loss:+.1f} ± "
                f"{self.uncertainty:.1f}{boxes}. It finds {verdict.agreement.recall:.1%} of the "
                "original's objects. What it gave up:"
            )
        yield from (f"- {sacrifice}" for sacrifice in self.gave_up)
        yield from map(Caution, self.caveats)
        yield f"Wrote {self.path}, {self.checkpoint} and {self.plot}."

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
            "labelled": self.unsteadiness is None,
            "unsteadiness": self.unsteadiness,
            "chosen": row(self.chosen) | self.chosen.info.model_dump(include={"precision", "spec"}),
            "ap_loss_uncertainty": self.uncertainty if math.isfinite(self.uncertainty) else None,
            "gave_up": self.gave_up,
            "caveats": self.caveats,
            "trials": [row(trial) for trial in self.trials],
        }


def conclude(search: Search, output: Path, checkpoint: Path, plot: Path) -> TuneResult:
    """Write the fastest of the search's models that is confirmed and passes `export`'s checks."""
    trials = search.trials
    while True:
        candidate, uncertainty = search.confirm()
        chosen = candidate.trial
        network = candidate.network.with_spec(chosen.info.spec)
        gave_up = sacrifices(search.tried[0].info, chosen.info, search.data)
        doubts = caveats(search, uncertainty)
        info = chosen.info.model_copy(update={"notes": (*gave_up, *doubts)})
        try:
            content = _proven(trials, network, info, candidate.model)
            break
        except (CheckFailedError, InputError):  # The gate raises both.
            if candidate is trials.original:
                raise
            chosen.outcome = "failed export's checks"
    save_checkpoint(network, checkpoint)
    write_bytes(output, content)
    write_record(output, network.training_photos)
    return TuneResult(
        output,
        plot,
        trials.photos.whole.samples[0].path.parent,
        len(trials.searching.data),
        len(trials.confirming.data),
        search.tried,
        chosen,
        trials.confirming.budget,
        uncertainty,
        gave_up,
        doubts,
        checkpoint,
        trials.confirming.unsteadiness,
    )


def _proven(trials: Trials, network: MaskRCNN, info: ModelInfo, model: ir.Model) -> bytes:
    # The gate compares a model with its own float32 form, so it may see the photos that it learnt.
    parts = (trials.photos.confirming, trials.photos.learning)
    photos = [sample.path for part in parts if part for sample in part.samples][:GATE_PHOTOS]
    export = Export(network, info, photos, device=trials.device)
    content = export.prove(export.float32(convert(network)))
    return content if info.precision == "fp32" else export.gated(model, content, photos)


def caveats(search: Search, uncertainty: float) -> list[str]:
    trials, found = search.trials, [search.not_narrowed] if search.not_narrowed else []
    if not trials.photos.is_labelled:
        found.append(
            "Without labels, the loss is only an estimate from how closely the model follows the "
            "original. Check it on labelled photos with `rcnn-deploy evaluate --against`."
        )
    scores = [trials.searching.scores, trials.confirming.scores]
    if absent := [c for c in scores[0].unlabelled_classes if c in scores[1].unlabelled_classes]:
        found.append(
            f"The photos that judged it have no {', '.join(absent)}. The tuned model may be much "
            "worse at those."
        )
    counts = {
        name: sum(each.by_class[name].objects for each in scores if name in each.by_class)
        for name in scores[0].by_class | scores[1].by_class
    }
    if rare := [name for name, count in counts.items() if count < LEAST_OBJECTS_A_CLASS]:
        found.append(
            f"The photos that judged it have under {LEAST_OBJECTS_A_CLASS} each of "
            f"{', '.join(rare)}."
        )
    if uncertainty > trials.confirming.budget:
        found.append(
            f"The data is too small to tell a loss of {trials.confirming.budget:g} AP: on "
            f"{len(trials.confirming.data)} confirming images, the loss is uncertain by "
            f"±{uncertainty:.1f}."
        )
    if search.timed_out:
        found.append("The time limit ended the search, so a faster model may exist.")
    return found
