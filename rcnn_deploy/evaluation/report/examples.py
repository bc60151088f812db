"""The sections that show photos: the worst, those where two models differ, and doubtful labels."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, zip_longest

import numpy as np

from rcnn_deploy.core.boxes import Box
from rcnn_deploy.core.detections import Detections
from rcnn_deploy.core.masks import InstanceMask
from rcnn_deploy.core.pictures.view import Rendering
from rcnn_deploy.evaluation.errors.analysis import Errors
from rcnn_deploy.evaluation.errors.causes import CAUSES, CORRECT, Verdicts, judge
from rcnn_deploy.evaluation.errors.comparison import Comparison, MarkedModel
from rcnn_deploy.evaluation.errors.suspects import Doubt, Suspect
from rcnn_deploy.evaluation.marking import Marking
from rcnn_deploy.evaluation.report.markup import Content, Html, chip, section, short, tag
from rcnn_deploy.evaluation.report.pictures import (
    MOST_SHAPES,
    Gallery,
    Shape,
    View,
    busiest_window,
    window_around,
)
from rcnn_deploy.evaluation.wording import counted

MOST_WORST, MOST_DIFFERING, MOST_SUSPECTS = 10, 6, 20
_ROW_WIDTH, _SUSPECT_SIDE = 1440, 320
_MOST_HEIGHT = 520  # of a picture on the screen, as in the style sheet
_STYLES = (*(cause.key for cause in CAUSES), "plain", "unjudged")
_REMARKS = (*(cause.name for cause in CAUSES), "correct", "not judged")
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


class Examples:
    def __init__(self, marked: MarkedModel, rendering: Rendering) -> None:
        self.gallery, self._model = Gallery(rendering), marked
        paths = [os.path.abspath(photo.path) for photo in marked.marking.photos]  # noqa: PTH100
        # The page gets passed around, so it doesn't tell where the photos lie.
        folder = os.path.commonpath([os.path.dirname(path) for path in paths])  # noqa: PTH120
        self._names = [path.removeprefix(folder).lstrip(os.sep) for path in paths]

    def worst(self, errors: Errors) -> Html:
        marking, names = self._model.marking, {cause.key: cause.name for cause in CAUSES}
        figures = []
        for each in errors.worst_photos[:MOST_WORST]:
            judged = judge(marking, marking.photos[each.photo_index], self._model.threshold)
            panels = {
                "Labels": _shapes(marking, judged.photo.labels, judged.labels),
                "Predictions": _predictions(marking, judged),
            }
            chips = [chip(f"{n:,} {names[key]}", key) for key, n in each.mistakes.items()]
            figures.append(self._side_by_side(each.photo_index, chips, list(panels.items())))
        total = len(errors.worst_photos)
        return section(
            "photos",
            "The worst photos",
            f"The model makes a mistake in {total:,} of {counted(len(marking.photos), 'photo')}"
            + (f"; these {MOST_WORST} have the most." if total > MOST_WORST else ".")
            + " White outlines are correct, and dotted ones, such as crowds, are not judged. Point "
            "at an outline for its class and score." * bool(total),
            figures,
        )

    def differing(self, comparison: Comparison, models: Sequence[MarkedModel]) -> Iterator[Html]:
        for each in comparison.photos[:MOST_DIFFERING]:
            a, b = (
                judge(e.marking, e.marking.photos[each.photo_index], e.threshold) for e in models
            )
            # What both models miss is no difference, so it is drawn as plainly as what both find.
            labels = _shapes(models[0].marking, a.photo.labels, np.maximum(a.labels, CORRECT))
            labels = [replace(shape, remark="") for shape in labels]
            for index in each.labels:
                labels[index] = replace(labels[index], style="missed", stands_out=True)
            panels = [("Labels", labels)]
            for side, (marked, judged) in enumerate(zip(models, (a, b), strict=True)):
                title = f"{each.found_alone[side]:,} found, {each.false_alone[side]:,} false"
                panels.append(
                    (
                        f"{short(marked.name, 30)} alone: {title}",
                        _predictions(marked.marking, judged),
                    )
                )
            yield self._side_by_side(each.photo_index, None, panels)

    def suspects(self, suspects: Sequence[Suspect]) -> Html:
        """The kinds of doubt take turns, so that a common one doesn't hide the others."""
        by_doubt = groupby(sorted(suspects, key=lambda s: s.doubt), lambda s: s.doubt)
        turns = zip_longest(*[list(group) for _, group in by_doubt])
        shown = [suspect for turn in turns for suspect in turn if suspect][:MOST_SUSPECTS]
        explanation = (
            f"In {counted(len(suspects), 'place')}, the labels may be wrong rather than the model. "
            "Look before you change one: a model can be sure and mistaken."
            + f" These are {len(shown)}; --json lists them all."
            * (len(suspects) > len(shown))
        )
        return section(
            "labels",
            "Labels to check",
            explanation if shown else "Nothing points to a mistake in the labels.",
            tag("p", chip("label", "line0"), chip("prediction", "line2")) if shown else None,
            tag("div", map(self._suspect, sorted(shown, key=lambda s: s.doubt)), class_="cards"),
        )

    def _suspect(self, suspect: Suspect) -> Html:
        marking = self._model.marking
        photo = marking.photos[suspect.photo_index]
        shapes = []
        if suspect.label_index is not None:
            shapes.append(
                Shape(*_geometry(marking, photo.labels, suspect.label_index), "line0", "")
            )
        if suspect.prediction_index is not None:
            shapes.append(
                Shape(*_geometry(marking, photo.found, suspect.prediction_index), "line2", "")
            )
        window = window_around(photo.sample, np.array([shape.box for shape in shapes]))
        title, sentence = _DOUBTS[suspect.doubt]
        fields: Mapping[str, object] = {
            key: short(value) if isinstance(value, str) else value
            for key, value in vars(suspect).items()
        }
        x1, y1, x2, y2 = suspect.xyxy
        place = (
            f"{short(self._names[suspect.photo_index])} at {(x1 + x2) / 2:.0f}, {(y1 + y2) / 2:.0f}"
        )
        return tag(
            "figure",
            self.gallery.picture(View(photo.sample, window, _SUSPECT_SIDE), shapes, title),
            tag(
                "figcaption",
                tag("strong", title),
                " ",
                sentence.format(**fields),
                tag("small", place),
            ),
        )

    def _side_by_side(
        self, index: int, summary: Content, panels: Sequence[tuple[str, Sequence[Shape]]]
    ) -> Html:
        sample = self._model.marking.photos[index].sample
        boxes = [shape.box for _, shapes in panels for shape in shapes if shape.stands_out]
        view = View(sample, busiest_window(sample, np.array(boxes)), _ROW_WIDTH // len(panels))
        x1, y1, x2, y2 = view.window
        remarks = []
        if (x2 - x1, y2 - y1) != (sample.width, sample.height):
            whole = f"{sample.width}×{sample.height}"
            remarks.append(f"Showing {x2 - x1}×{y2 - y1} pixels of {whole}, from {x1}, {y1}.")
        if any(sum(map(view.shows, shapes)) > MOST_SHAPES for _, shapes in panels):
            remarks.append(f"At most {MOST_SHAPES} objects are drawn, mistakes first.")
        name = tag("strong", short(self._names[index], 100))
        style = f"max-width:{max(_MOST_HEIGHT * view.size[0] // view.size[1], 160)}px"
        pictures = (
            tag("div", tag("small", title), self.gallery.picture(view, shapes, title), style=style)
            for title, shapes in panels
        )
        return tag(
            "figure",
            tag("figcaption", name, summary, tag("small", " ".join(remarks))),
            tag("div", pictures, class_="panels"),
            class_="photo",
        )


def _geometry(marking: Marking, objects: Detections, index: int) -> tuple[Box, InstanceMask | None]:
    masks = objects.instance_masks if marking.kind == "mask" else None
    return tuple(objects.xyxy[index].tolist()), masks[index] if masks else None


def _shapes(marking: Marking, objects: Detections, verdicts: np.ndarray) -> list[Shape]:
    """The first of `objects`, as many as have a verdict. Their classes index `marking.names`."""
    shapes = []
    for i, verdict in enumerate(verdicts.tolist()):
        caption = short(marking.names[objects.class_id[i]], 40) + " (crowd)" * int(objects.crowd[i])
        caption += f" {objects.confidence[i]:.2f}" if objects.scored else ""
        style, remark = _STYLES[verdict], _REMARKS[verdict]
        shapes.append(
            Shape(*_geometry(marking, objects, i), style, caption, remark, verdict < CORRECT)
        )
    return shapes


def _predictions(marking: Marking, judged: Verdicts) -> list[Shape]:
    found = replace(judged.photo.found, class_id=judged.photo.class_id, class_names=marking.names)
    return _shapes(marking, found, judged.predictions)
