"""The sections that show single objects: examples of each cause, and doubtful labels."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import groupby, zip_longest
from pathlib import Path

import numpy as np

from rcnn_deploy.core.boxes import box_iou
from rcnn_deploy.core.detections import Detections
from rcnn_deploy.evaluation.assignment import LEAST_IOU
from rcnn_deploy.evaluation.errors.analysis import Errors
from rcnn_deploy.evaluation.errors.causes import CAUSES, DUPLICATE, LEAST_COST
from rcnn_deploy.evaluation.errors.faults import find_faults, typical
from rcnn_deploy.evaluation.errors.suspects import Doubt, Suspect, count_doubts
from rcnn_deploy.evaluation.marking import Marking
from rcnn_deploy.evaluation.report.examples import Examples, without_shared_folder
from rcnn_deploy.evaluation.report.markup import Html, chip, section, short, tag
from rcnn_deploy.evaluation.report.pictures import View, window_around
from rcnn_deploy.evaluation.report.shapes import Shape, predictions_of, shape_of
from rcnn_deploy.evaluation.wording import as_text, points

MOST_OF_COSTLIEST, MOST_OF_A_CAUSE, MOST_SUSPECTS = 6, 3, 20
_SIDE, _MOST_NEIGHBOURS = 360, 4
_HOW_CHOSEN = {
    "missed": "These are of typical sizes. White outlines are the nearest predictions.",
    "background": "These have the highest scores. White outlines are the nearest labels.",
    "wrong_class": "These have the highest scores.",
    "poor_outline": "These are typical, not the worst. The dashed line repeats the label.",
    "duplicate": "These have the highest scores. The white outline is the first prediction.",
}
_DOUBTS: dict[Doubt, tuple[str, str]] = {
    "unlabelled": ("No label?", "Seen as {predicted_as} ({score:.2f})."),
    "wrong_class": (
        "Wrong class?",
        "Labelled {labelled_as}, seen as {predicted_as} ({score:.2f}).",
    ),
    "loose_outline": ("Misplaced?", "The model puts this {labelled_as} elsewhere ({score:.2f})."),
    "nothing_there": ("Nothing there?", "Labelled {labelled_as}; the model sees nothing."),
    "labelled_twice": ("Labelled twice?", "This {labelled_as} covers another label."),
    "misspelt_class": ("Misspelt?", "Labelled {labelled_as}, and counted as {predicted_as}."),
    "like_name": ("Misspelt?", "Labelled {labelled_as}; the model has {predicted_as}."),
    "other_name": (
        "Another name?",
        "Labelled {labelled_as}, seen as {predicted_as} ({score:.2f}).",
    ),
    "unlabelled_class": (
        "Never labelled?",
        "Seen as {predicted_as} ({score:.2f}), a class with no label.",
    ),
}


def cause_examples(examples: Examples, errors: Errors) -> Html:
    marking, threshold = examples.model.marking, examples.model.threshold
    faults, keys = find_faults(marking), [cause.key for cause in CAUSES]
    parts: list[Html] = []
    for key, cost in errors.causes.items():
        if cost.ap < LEAST_COST:
            continue
        cause, most = keys.index(key), MOST_OF_A_CAUSE if parts else MOST_OF_COSTLIEST
        lost = {i: errors.by_class[marking.names[i]].causes[key] for i in marking.scored}
        chosen = typical(faults, cause, lost, most, threshold)
        parts.append(
            tag(
                "article",
                tag("h3", chip(f"{CAUSES[cause].name}: {points(cost.ap)} points", key)),
                tag("p", _HOW_CHOSEN[key], class_="note"),
                tag("div", (_fault(examples, fault) for fault in chosen), class_="pairs"),
                id=key,
            )
        )
    explanation = (
        "Each label is beside what the model made of it. The examples come from the classes that "
        "lose the most to each cause. AP takes in low scores too, so some may be under the "
        f"model's threshold of {threshold:g}, where you would not see them."
    )
    title = "What each cause looks like"
    return section("examples", title, explanation if parts else "No cause costs any AP.", parts)


def _fault(examples: Examples, fault: np.void) -> Html:
    marking, threshold = examples.model.marking, examples.model.threshold
    photo, style = marking.photos[fault["photo"]], CAUSES[fault["cause"]].key
    found = predictions_of(marking, photo)
    label, prediction = (
        shape_of(marking, objects, index, style) if index >= 0 else None
        for objects, index in ((photo.labels, fault["label"]), (found, fault["prediction"]))
    )
    boxes = np.array([shape.box for shape in (label, prediction) if shape])
    left = [label] if label else _neighbours(marking, photo.labels, boxes[0])
    titles = ["Label" if label else "No label", "Prediction" if prediction else "No prediction"]
    if prediction is None:
        right = _neighbours(marking, found[found.confidence >= threshold], boxes[0])
    else:
        right = [prediction]
        if fault["cause"] == DUPLICATE and fault["claimant"] >= 0:
            right.append(shape_of(marking, found, fault["claimant"], "plain"))
        elif label:
            right += [replace(label, style="repeated")] * (style == "poor_outline")
            titles[1] += f", IoU {fault['iou']:.2f}"
        if fault["score"] < threshold:
            titles[1] += ", under the threshold"

    view = View(photo.sample, window_around(photo.sample, boxes), _SIDE)
    panels = (
        tag(
            "div",
            examples.gallery.picture(view, shapes, title),
            tag("small", title),
            shape.caption if shape else None,
        )
        for title, shape, shapes in zip(titles, (label, prediction), (left, right), strict=True)
    )
    return tag("figure", panels, tag("figcaption", examples.names[fault["photo"]]))


def _neighbours(marking: Marking, objects: Detections, box: np.ndarray) -> list[Shape]:
    """Those whose boxes overlap `box` the most."""
    overlaps = box_iou(box, objects.xyxy)[0]
    nearest = np.argsort(-overlaps)[:_MOST_NEIGHBOURS]
    return [shape_of(marking, objects, i, "plain") for i in nearest if overlaps[i] >= LEAST_IOU]


def labels_to_check(examples: Examples, suspects: Sequence[Suspect]) -> Html:
    """The kinds of doubt take turns, so that a common one doesn't hide the others."""
    if not suspects:
        return section("labels", "Labels to check", "Nothing points to a mistake in the labels.")
    by_doubt = groupby(sorted(suspects, key=lambda s: s.doubt), lambda s: s.doubt)
    turns = zip_longest(*[list(group) for _, group in by_doubt])
    shown = [suspect for turn in turns for suspect in turn if suspect][:MOST_SUSPECTS]
    files = _label_files(examples.model.marking)
    cards = (_suspect(examples, each, files) for each in sorted(shown, key=lambda s: s.doubt))
    return section(
        "labels",
        "Labels to check",
        f"{count_doubts(suspects)} Look before you change one: a model can be sure and mistaken."
        + f" These are {len(shown)}; --json lists them all." * (len(suspects) > len(shown)),
        tag("p", chip("label", "line0"), chip("prediction", "line2")),
        tag("div", cards, class_="cards"),
    )


def _label_files(marking: Marking) -> dict[str, str]:
    """The page's name for each label file, by its name in a `Suspect`."""
    samples = [photo.sample for photo in marking.photos]
    files: set[Path] = {sample.label_file for sample in samples if sample.label_file}
    files.update(origin.file for sample in samples for origin in sample.origins if origin)
    paths = list(files)
    return (
        dict(zip(map(as_text, paths), without_shared_folder(paths), strict=True)) if paths else {}
    )


def _suspect(examples: Examples, suspect: Suspect, files: Mapping[str, str]) -> Html:
    marking = examples.model.marking
    photo = marking.photos[suspect.photo_index]
    sides = (
        (photo.labels, suspect.label_index, "line0"),
        (predictions_of(marking, photo), suspect.prediction_index, "line2"),
    )
    shapes = [shape_of(marking, objects, i, style) for objects, i, style in sides if i is not None]
    window = window_around(photo.sample, np.array([shape.box for shape in shapes]))
    title, sentence = _DOUBTS[suspect.doubt]
    fields: Mapping[str, object] = {
        key: short(value) if isinstance(value, str) else value
        for key, value in vars(suspect).items()
    }
    x1, y1, x2, y2 = suspect.xyxy
    facts = {
        "Photo": examples.names[suspect.photo_index],
        "Centre": f"{(x1 + x2) / 2:.0f}, {(y1 + y2) / 2:.0f}",
        "File": suspect.label_file and files[suspect.label_file],
        "Label": suspect.label_place and short(suspect.label_place, 200),
    }
    return tag(
        "figure",
        examples.gallery.picture(View(photo.sample, window, _SIDE), shapes, title),
        tag(
            "figcaption",
            tag("strong", title),
            " ",
            sentence.format(**fields),
            tag("dl", ([tag("dt", name), tag("dd", fact)] for name, fact in facts.items() if fact)),
        ),
    )
