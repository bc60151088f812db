"""Labelled classes that the model finds, but under another name."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from rcnn_deploy.data.dataset import Dataset
from rcnn_deploy.evaluation.assignment import OVERLAPS
from rcnn_deploy.evaluation.marking import Marking, Photo, mark
from rcnn_deploy.evaluation.spelling import resembles, same_letters


def best_predictions(marking: Marking, photo: Photo) -> dict[int, int]:
    """For each label that some prediction fits, the best-scored one, whatever its class."""
    pairs = photo.assignments[marking.kind].pairs
    fits = np.flatnonzero(~photo.labels.crowd[pairs.label] & (pairs.iou >= OVERLAPS[0]))
    fits = fits[np.argsort(-pairs.prediction[fits])]  # The best comes last, and so stays.
    return dict(zip(pairs.label[fits].tolist(), pairs.prediction[fits].tolist(), strict=True))


def seen_as(marking: Marking) -> dict[str, str]:
    """For each class that the model never finds, the one that it gives to half of its labels."""
    objects, votes = Counter[int](), Counter[tuple[int, int]]()
    for photo in marking.photos:
        objects.update(photo.labels.class_id[~photo.labels.crowd].tolist())
        for label, prediction in best_predictions(marking, photo).items():
            votes[int(photo.labels.class_id[label]), int(photo.class_id[prediction])] += 1

    def may_be(labelled: int, predicted: int) -> bool:
        if labelled not in marking.scored:
            return True
        # A model knows a misspelt class if it trained on such labels, but has too few to learn it.
        # A model whose classes are mixed up finds neither, and is not excused.
        is_rarer = objects[labelled] < objects[predicted]
        return is_rarer and votes[labelled, labelled] == 0 < votes[predicted, predicted]

    return {
        marking.names[labelled]: marking.names[predicted]
        for (labelled, predicted), count in reversed(votes.most_common())
        if 2 * count >= objects[labelled] and may_be(labelled, predicted)
    }


def look_alikes(marking: Marking) -> dict[str, str]:
    """For each class that the model lacks, one of its own that is spelt nearly so."""
    known = _known(marking)
    return {old: new for old in marking.unknown_classes for new in known if resembles(old, new)}


def _known(marking: Marking) -> list[str]:
    return [*(marking.names[index] for index in marking.scored), *marking.unlabelled_classes]


def misspellings(marking: Marking) -> dict[str, str]:
    """The right name for each misspelt class.

    A name that only resembles the model's may be another word, as "cat" and "car" are. So the model
    must also see those objects as that class.
    """
    right = {old: new for old, new in seen_as(marking).items() if resembles(old, new)}
    for name in marking.unknown_classes:
        if len(alike := [other for other in _known(marking) if same_letters(name, other)]) == 1:
            right[name] = alike[0]
    return right


def correct_spelling(datasets: Sequence[Dataset], markings: Sequence[Marking]) -> list[Marking]:
    """Each model's marking, with misspelt labels counted as the class that they mean.

    All get the same labels. If one of the models finds a class under its name, the name is right.
    """
    each_models = [(marking, misspellings(marking)) for marking in markings]
    right = {
        old: new
        for _, found in reversed(each_models)
        for old, new in found.items()
        if all(old in own or old in marking.unknown_classes for marking, own in each_models)
    }
    if not right:
        return list(markings)
    return [_marked_again(*pair, right) for pair in zip(datasets, markings, strict=True)]


def _marked_again(dataset: Dataset, marking: Marking, right: Mapping[str, str]) -> Marking:
    again = mark(dataset.renamed(right), (photo.found for photo in marking.photos))
    photos = []
    for before, photo in zip(marking.photos, again.photos, strict=True):
        names = (marking.names[index] for index in before.labels.class_id)
        misspelt = {label: name for label, name in enumerate(names) if name in right}
        photos.append(replace(photo, misspelt=misspelt))
    return replace(again, photos=photos)
