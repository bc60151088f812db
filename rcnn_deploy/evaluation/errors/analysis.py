"""Every figure about a model's errors, as `--json` holds them and the report shows them."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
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

_Cell = tuple[str | None, str | None]  # (labelled as, predicted as)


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
    """A cell of the matrix. Those of two different classes hold every "wrong_class" mistake."""

    labelled_as: str | None  # None for any other false prediction
    predicted_as: str | None  # None for a label that isn't found
    count: int
    causes: dict[str, int]  # `count` by cause; empty if these are correct
    # How many are on an object that another prediction stands for, or whose class isn't scored.
    extra: int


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
    confusion = _confusion(marking.names, verdicts)
    predicted, correct = Counter[str | None](), Counter[str | None]()
    for cell in confusion:
        predicted[cell.predicted_as] += cell.count
        correct[cell.predicted_as] += cell.count * (cell.labelled_as == cell.predicted_as)
    by_class = {}
    for row, (index, objects) in enumerate(zip(marking.scored, marking.objects(), strict=True)):
        name = marking.names[index]
        by_class[name] = ClassErrors(
            Counts.of(threshold, correct[name], predicted[name] - correct[name], int(objects)),
            {cause.key: float(lost[row, :, i].mean()) for i, cause in enumerate(CAUSES)},
            curves[row, 0].round(4).tolist(),
        )
    photos = [
        PhotoErrors(v.photo.path, index, _by_key(mistakes))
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
        confusion=confusion,
        worst_photos=sorted(photos, key=lambda photo: -sum(photo.mistakes.values())),
        suspect_labels=find_suspects(marking, verdicts, threshold),
    )


def costs(lost: np.ndarray, verdicts: Sequence[Verdicts]) -> dict[str, Cost]:
    """From `lost_ap`'s array, the costliest first."""
    mistakes = sum((judged.mistakes for judged in verdicts), Counter[int]())
    ap, ap50 = lost.mean(axis=(0, 1)).tolist(), lost[:, 0].mean(axis=0).tolist()
    order = sorted(range(len(CAUSES)), key=lambda index: -ap[index])
    return {CAUSES[index].key: Cost(ap[index], ap50[index], mistakes[index]) for index in order}


def _confusion(names: Sequence[str], verdicts: Sequence[Verdicts]) -> list[Confusion]:
    """The largest cell first."""
    cells: dict[_Cell, Counter[int]] = defaultdict(Counter)
    extra = Counter[_Cell]()
    for judged in verdicts:
        for cell, verdict, is_extra in _entries(names, judged):
            cells[cell][verdict] += 1
            extra[cell] += is_extra
    return [
        Confusion(*cell, own.total(), _by_key(own), extra[cell])
        for cell, own in sorted(cells.items(), key=lambda item: -item[1].total())
    ]


def _entries(names: Sequence[str], judged: Verdicts) -> Iterator[tuple[_Cell, int, bool]]:
    """The cell and the verdict of each judged prediction and label, and whether it is extra."""
    predicted = [names[index] for index in judged.photo.class_id.tolist()]
    labelled = [names[index] for index in judged.photo.labels.class_id.tolist()]
    for prediction, verdict in enumerate(judged.predictions.tolist()):
        if verdict in (CORRECT, WRONG_CLASS):
            label = judged.subject[prediction]
            is_extra = bool(judged.claimant[label] != prediction)
            yield (labelled[label], predicted[prediction]), verdict, is_extra
        elif verdict != UNJUDGED:
            yield (None, predicted[prediction]), verdict, False
    for label, verdict in enumerate(judged.labels.tolist()):
        if verdict not in (CORRECT, WRONG_CLASS, UNJUDGED):
            yield (labelled[label], None), verdict, False


def _by_key(verdicts: Counter[int]) -> dict[str, int]:
    """The mistakes among `verdicts`, the commonest first."""
    return {CAUSES[verdict].key: n for verdict, n in verdicts.most_common() if verdict < CORRECT}
