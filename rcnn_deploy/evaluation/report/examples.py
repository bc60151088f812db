"""The sections that show photos: the worst, those where two models differ, and doubtful labels."""

import os
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from itertools import groupby, zip_longest

import numpy as np

from rcnn_deploy.data.dataset import Instance
from rcnn_deploy.data.labels.geometry import Runs
from rcnn_deploy.evaluation.errors.analysis import Errors
from rcnn_deploy.evaluation.errors.causes import CAUSES, CORRECT, Verdicts, judge
from rcnn_deploy.evaluation.errors.comparison import Comparison, Entrant
from rcnn_deploy.evaluation.errors.suspects import Doubt, Suspect
from rcnn_deploy.evaluation.marking import Marking, Photo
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
    def __init__(self, entrant: Entrant) -> None:
        self.gallery, self._entrant = Gallery(), entrant
        paths = [os.path.abspath(photo.path) for photo in entrant.marking.photos]  # noqa: PTH100
        # The page gets passed around, so it doesn't tell where the photos lie.
        folder = os.path.commonpath([os.path.dirname(path) for path in paths])  # noqa: PTH120
        self._names = [path.removeprefix(folder).lstrip(os.sep) for path in paths]

    def worst(self, errors: Errors) -> Html:
        marking, names = self._entrant.marking, {cause.key: cause.name for cause in CAUSES}
        figures = []
        for each in errors.worst_photos[:MOST_WORST]:
            judged = judge(marking, marking.photos[each.photo_index], self._entrant.threshold)
            panels = {
                "Labels": _labels(marking, judged),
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

    def differing(self, comparison: Comparison, entrants: Sequence[Entrant]) -> Iterator[Html]:
        for each in comparison.photos[:MOST_DIFFERING]:
            a, b = (
                judge(e.marking, e.marking.photos[each.photo_index], e.threshold) for e in entrants
            )
            # What both models miss is no difference, so it is drawn as plainly as what both find.
            labels = _labels(entrants[0].marking, replace(a, labels=np.maximum(a.labels, CORRECT)))
            labels = [replace(shape, remark="") for shape in labels]
            for index in each.labels:
                labels[index] = replace(labels[index], style="missed", stands_out=True)
            panels = [("Labels", labels)]
            for side, (entrant, judged) in enumerate(zip(entrants, (a, b), strict=True)):
                title = f"{each.found_alone[side]:,} found, {each.false_alone[side]:,} false"
                panels.append(
                    (
                        f"{short(entrant.name, 30)} alone: {title}",
                        _predictions(entrant.marking, judged),
                    )
                )
            yield self._side_by_side(each.photo_index, None, panels)

    def suspects(self, suspects: Sequence[Suspect]) -> Html:
        """Each kind of doubt gets its turn, so that a common one doesn't hide the others."""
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
        marking = self._entrant.marking
        photo = marking.photos[suspect.photo_index]
        shapes = []
        if suspect.label_index is not None:
            shapes.append(Shape(_label(marking, photo, suspect.label_index), "line0", ""))
        if suspect.prediction_index is not None:
            shapes.append(Shape(_prediction(marking, photo, suspect.prediction_index), "line2", ""))
        window = window_around(photo.sample, np.array([shape.instance.box for shape in shapes]))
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
        sample = self._entrant.marking.photos[index].sample
        boxes = [shape.instance.box for _, shapes in panels for shape in shapes if shape.stands_out]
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


def _label(marking: Marking, photo: Photo, index: int) -> Instance:
    instance = photo.sample.instances[index]
    return instance if marking.kind == "mask" else replace(instance, segmentation=None)


def _prediction(marking: Marking, photo: Photo, index: int) -> Instance:
    found, runs = photo.found, None
    if marking.kind == "mask" and found.instance_masks:
        runs = Runs(found.instance_masks[index].rle()["counts"], *found.image_size)
    return Instance(int(photo.class_id[index]), tuple(found.xyxy[index].tolist()), False, runs)


def _shape(marking: Marking, instance: Instance, verdict: int, detail: str) -> Shape:
    caption = short(marking.names[instance.class_id], 40) + detail
    return Shape(instance, _STYLES[verdict], caption, _REMARKS[verdict], verdict < CORRECT)


def _labels(marking: Marking, judged: Verdicts) -> list[Shape]:
    return [
        _shape(marking, _label(marking, judged.photo, index), verdict, " (crowd)" * crowd)
        for index, (verdict, crowd) in enumerate(
            zip(judged.labels.tolist(), judged.photo.labels.crowd.tolist(), strict=True)
        )
    ]


def _predictions(marking: Marking, judged: Verdicts) -> list[Shape]:
    photo = judged.photo
    return [
        _shape(
            marking, _prediction(marking, photo, i), verdict, f" {photo.found.confidence[i]:.2f}"
        )
        for i, verdict in enumerate(judged.predictions.tolist())
    ]
