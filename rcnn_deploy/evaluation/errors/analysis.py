"""Every figure about a model's errors, as `--json` holds them and the report shows them."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from rcnn_deploy.evaluation.average_precision import precision_curves
from rcnn_deploy.evaluation.errors.causes import (
    CAUSES,
    CORRECT,
    UNJUDGED,
    WRONG_CLASS,
    Verdicts,
    judge,
)
from rcnn_deploy.evaluation.errors.lost_ap import lost_ap
from rcnn_deploy.evaluation.errors.suspects import Suspect, find_suspects
from rcnn_deploy.evaluation.marking import Kind, Marking
from rcnn_deploy.evaluation.thresholds import THRESHOLDS, Counts, count_at


@dataclass(frozen=True)
class Cost:
    """Over the causes, `ap` adds up to 1 - AP, and `ap50` to 1 - AP50."""

    ap: float
    ap50: float
    mistakes: int


@dataclass(frozen=True)
class ClassErrors:
    counts: Counts
    causes: dict[str, float]  # lost AP
    precision50: list[float]  # at the recalls 0, 0.01, ... 1


@dataclass(frozen=True)
class Confusion:
    labelled_as: str | None  # None for a prediction that takes no label
    predicted_as: str | None  # None for a label that isn't found
    count: int


@dataclass(frozen=True)
class PhotoErrors:
    photo: str
    photo_index: int
    mistakes: dict[str, int]  # by cause


@dataclass(frozen=True)
class Errors:
    """Counts are at an IoU of 0.5 and, but for `by_threshold`, at the model's own threshold."""

    kind: Kind
    counts: Counts
    causes: dict[str, Cost]  # the costliest first
    by_class: dict[str, ClassErrors]
    by_threshold: list[Counts]
    precision50: list[float]  # the classes' mean, at the recalls 0, 0.01, ... 1
    precision75: list[float]
    confusion: list[Confusion]
    worst_photos: list[PhotoErrors]  # all that have a mistake, the most first
    suspect_labels: list[Suspect]


def analyse(marking: Marking, threshold: float) -> Errors:
    verdicts = [judge(marking, photo, threshold) for photo in marking.photos]
    lost, curves = lost_ap(marking), precision_curves(marking, marking.kind)
    confusion = _confusion(verdicts)
    predicted: Counter[int | None] = Counter()
    for (_, index), count in confusion.items():
        predicted[index] += count
    by_class = {}
    for row, (index, objects) in enumerate(zip(marking.scored, marking.objects(), strict=True)):
        correct = confusion[index, index]
        by_class[marking.names[index]] = ClassErrors(
            Counts.of(threshold, correct, predicted[index] - correct, int(objects)),
            {cause.key: float(lost[row, :, i].mean()) for i, cause in enumerate(CAUSES)},
            curves[row, 0].round(4).tolist(),
        )
    names = dict[int | None, str](enumerate(marking.names))
    photos = [
        PhotoErrors(v.photo.path, index, {CAUSES[c].key: n for c, n in mistakes.most_common()})
        for index, v in enumerate(verdicts)
        if (mistakes := v.mistakes)
    ]
    return Errors(
        kind=marking.kind,
        counts=count_at(marking, [threshold])[0],
        causes=costs(lost, verdicts),
        by_class=by_class,
        by_threshold=count_at(marking, THRESHOLDS),
        precision50=curves[:, 0].mean(axis=0).round(4).tolist(),
        precision75=curves[:, 5].mean(axis=0).round(4).tolist(),
        confusion=[
            Confusion(names.get(a), names.get(b), n) for (a, b), n in confusion.most_common()
        ],
        worst_photos=sorted(photos, key=lambda photo: -sum(photo.mistakes.values())),
        suspect_labels=find_suspects(marking, verdicts, threshold),
    )


def costs(lost: np.ndarray, verdicts: Sequence[Verdicts]) -> dict[str, Cost]:
    """From `lost_ap`'s array, the costliest first."""
    mistakes = sum((judged.mistakes for judged in verdicts), Counter[int]())
    ap, ap50 = lost.mean(axis=(0, 1)).tolist(), lost[:, 0].mean(axis=0).tolist()
    order = sorted(range(len(CAUSES)), key=lambda index: -ap[index])
    return {CAUSES[index].key: Cost(ap[index], ap50[index], mistakes[index]) for index in order}


def _confusion(verdicts: Sequence[Verdicts]) -> Counter[tuple[int | None, int | None]]:
    """By (labelled, predicted) class. Each judged label and prediction is in one cell."""
    cells: Counter[tuple[int | None, int | None]] = Counter()
    for judged in verdicts:
        predicted, labelled = judged.photo.class_id.tolist(), judged.photo.labels.class_id.tolist()
        alone = judged.predictions != UNJUDGED
        for label, verdict in enumerate(judged.labels.tolist()):
            if verdict in (CORRECT, WRONG_CLASS):
                alone[judged.claimant[label]] = False
                cells[labelled[label], predicted[judged.claimant[label]]] += 1
            elif verdict != UNJUDGED:
                cells[labelled[label], None] += 1
        cells.update((None, predicted[index]) for index in np.flatnonzero(alone))
    return cells
