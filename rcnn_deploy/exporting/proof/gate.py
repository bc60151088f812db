"""The gate that an fp16 or int8 model must pass: agreement with float32 on real photos."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.errors import CheckFailedError, InputError
from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.progress import note
from rcnn_deploy.core.reports import Block, Report, Table
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.evaluation.agreement import Agreement
from rcnn_deploy.exporting.photos import spread
from rcnn_deploy.exporting.proof.parity_report import ParityReport

LEAST_PHOTOS = 8
CALIBRATION_PHOTOS = 32
GATE_PHOTOS = 48
LEAST_OBJECTS = 5
LEAST = {"recall": 0.9, "precision": 0.9, "box_iou": 0.9, "mask_iou": 0.9}


def split_photos(photos: Sequence[Path], precision: str) -> tuple[list[Path], list[Path]]:
    """Photos to calibrate on, and others to judge by."""
    if len(photos) < LEAST_PHOTOS:
        raise InputError(
            f"{precision} is calibrated and judged on real photos. Give --images a folder with at "
            f"least {LEAST_PHOTOS} like those the model will see; it got {len(photos)}."
        )
    return spread(photos[::2], CALIBRATION_PHOTOS), spread(photos[1::2], GATE_PHOTOS)


def detect_all(
    run: Callable[[np.ndarray], Mapping[str, np.ndarray]],
    spec: ModelSpec,
    batches: Iterable[np.ndarray],
) -> list[Detections]:
    """The objects in the first image of each batch."""
    return [
        Detections.from_outputs(run(batch), 0, spec, (batch.shape[1], batch.shape[2]))
        for batch in batches
    ]


def shortfalls(found: Agreement) -> list[str]:
    figures = found.to_json()
    return [
        f"{name} is {figures[name]:.3f}, under {least}"
        for name, least in LEAST.items()
        if not figures.get(name, least) >= least
    ]


@dataclass(repr=False)
class Proof(Report):
    """The checks made on a file so far. Each is reported before it may raise."""

    parity: ParityReport | None = None
    agreement: Agreement | None = None
    photos: int = 0  # that the agreement was measured on
    differing: list[str] = field(default_factory=list)  # settings that the checkpoint has otherwise

    def require_parity(self, parity: ParityReport, consequence: str) -> None:
        self.parity = parity
        note(*parity.blocks())
        parity.require_passed(consequence)

    def require_agreement(
        self, found: Agreement, photos: int, precision: str, consequence: str
    ) -> None:
        self.agreement, self.photos = found, photos
        note(self._table(found))
        if found.objects < LEAST_OBJECTS:
            raise InputError(
                f"The float32 model finds {found.objects} objects in the photos that {precision} "
                f"is judged on, and judging takes {LEAST_OBJECTS}. Give --images photos with its "
                "objects."
            )
        if lacking := shortfalls(found):
            raise CheckFailedError(
                f"The {precision} model has lost too much: {'; '.join(lacking)}. {consequence}"
            )

    def blocks(self) -> Iterator[Block]:
        yield from self.parity.blocks() if self.parity else ()
        yield from [self._table(self.agreement)] if self.agreement else ()

    def save(self, path: Path | None) -> None:
        report = self.parity.to_json() if self.parity else {}
        if found := self.agreement:
            passed = found.objects >= LEAST_OBJECTS and not shortfalls(found)
            report |= {"passed": passed, "agreement": found.to_json()}
        if path and report:
            write_json(path, report | {"passed": report["passed"] and not self.differing})

    def _table(self, found: Agreement) -> Table:
        rows = [(key, f"{value:.4g}", LEAST.get(key, "")) for key, value in found.to_json().items()]
        title = f"Agreement with float32 on {self.photos} photos"
        return Table(title, ("Figure", "Value", "Least"), rows)
