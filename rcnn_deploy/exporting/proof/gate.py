"""The gate that an fp16 or int8 model must pass: agreement with float32 on real photos."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.errors import CheckFailedError, InputError, listing
from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.progress import note
from rcnn_deploy.core.reports import Block, Report, Table
from rcnn_deploy.evaluation.agreement import Agreement
from rcnn_deploy.exporting.photos import spread
from rcnn_deploy.exporting.proof.limits import LEAST, LEAST_OBJECTS, judged_classes, shortfalls
from rcnn_deploy.exporting.proof.parity_report import ParityReport, PastingReport

LEAST_PHOTOS = 8
CALIBRATION_PHOTOS = 32
GATE_PHOTOS = 48
MOST_REASONS = 4


def split_photos(photos: Sequence[Path], precision: str) -> tuple[list[Path], list[Path]]:
    """Photos to calibrate on, and others to judge by."""
    if len(photos) < LEAST_PHOTOS:
        raise InputError(
            f"{precision} is calibrated and judged on real photos. Give --images a folder with at "
            f"least {LEAST_PHOTOS} like those the model will see; it got {len(photos)}."
        )
    return spread(photos[::2], CALIBRATION_PHOTOS), spread(photos[1::2], GATE_PHOTOS)


@dataclass(repr=False)
class Proof(Report):
    """The checks made on a file so far. Each is reported before it may raise."""

    parity: ParityReport | None = None
    agreement: Agreement | None = None
    pasting: PastingReport | None = None
    photos: int = 0  # that the agreement was measured on
    class_names: Sequence[str] = ()
    differing: list[str] = field(default_factory=list)  # settings that the checkpoint has otherwise

    def require_parity(self, parity: ParityReport, consequence: str) -> None:
        self.parity = parity
        note(*parity.blocks())
        parity.require_passed(consequence)

    def require_pasting(self, pasting: PastingReport, consequence: str) -> None:
        self.pasting = pasting
        note(*pasting.blocks())
        if pasting.wrong_pixels:
            raise CheckFailedError(f"The file pastes masks otherwise than Predictor. {consequence}")

    def require_agreement(
        self, found: Agreement, photos: int, info: ModelInfo, consequence: str
    ) -> None:
        self.agreement, self.photos, self.class_names = found, photos, info.spec.class_names
        precision = info.precision
        note(*self._agreement_blocks(found))
        if found.objects < LEAST_OBJECTS:
            raise InputError(
                f"The float32 model finds {found.objects} objects in the photos that {precision} "
                f"is judged on, and judging takes {LEAST_OBJECTS}. Give --images photos with its "
                "objects."
            )
        if lacking := shortfalls(found):
            reasons = "; ".join(lacking[:MOST_REASONS])
            raise CheckFailedError(
                f"The {precision} model has lost too much: {reasons}. {consequence}"
            )

    def blocks(self) -> Iterator[Block]:
        yield from self.parity.blocks() if self.parity else ()
        yield from self._agreement_blocks(self.agreement) if self.agreement else ()
        yield from self.pasting.blocks() if self.pasting else ()

    @contextmanager
    def saved(self, path: Path | None) -> Iterator[None]:
        """Write the figures when the block ends. They say "passed" only if it ran to its end."""
        passed = failed = False
        try:
            yield
            passed = True
        except CheckFailedError:
            failed = True
            raise
        finally:
            if path and (failed or self.parity or self.agreement):
                write_json(path, self._figures() | {"passed": passed})

    def _figures(self) -> dict[str, Any]:
        figures = self.parity.to_json() if self.parity else {}
        if self.agreement:
            figures["agreement"] = self.agreement.to_json()
        if self.pasting:
            figures["pasting"] = asdict(self.pasting)
        return figures

    def _agreement_blocks(self, found: Agreement) -> Iterator[Block]:
        rows = [
            (key, f"{round(value, 4):g}", LEAST.get(key, ""))
            for key, value in found.figures().items()
        ]
        title = f"Agreement with float32 on {self.photos} photos"
        yield Table(title, ("Figure", "Value", "Least"), rows)
        judged = judged_classes(found)
        if len(self.class_names) > max(len(judged), 1):
            rare = (name for name in self.class_names if name not in judged)
            yield f"These photos have too few to judge each on its own: {listing(rare, 10)}."
