"""The sections that show whole photos: the worst, and those where two models differ."""

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from rcnn_deploy.core.pictures.view import Rendering
from rcnn_deploy.evaluation.errors.analysis import Errors
from rcnn_deploy.evaluation.errors.causes import CAUSES, CORRECT, judge
from rcnn_deploy.evaluation.errors.comparison import Comparison, MarkedModel
from rcnn_deploy.evaluation.report.markup import Content, Html, chip, section, short, tag
from rcnn_deploy.evaluation.report.pictures import (
    MOST_SHAPES,
    Gallery,
    View,
    busiest_window,
)
from rcnn_deploy.evaluation.report.shapes import Shape, judged_predictions, judged_shapes
from rcnn_deploy.evaluation.wording import as_text, counted

MOST_WORST, MOST_DIFFERING = 10, 6
_ROW_WIDTH = 1440
_MOST_HEIGHT = 520  # of a picture on the screen, as in the style sheet


class Examples:
    """What every section with photos needs: their pixels, the model, and the photos' names."""

    def __init__(self, marked: MarkedModel, rendering: Rendering) -> None:
        self.gallery, self.model = Gallery(rendering), marked
        self.names = without_shared_folder(
            [each.sample.shown_path for each in marked.marking.photos]
        )

    def worst(self, errors: Errors) -> Html:
        marking, names = self.model.marking, {cause.key: cause.name for cause in CAUSES}
        figures = []
        for each in errors.worst_photos[:MOST_WORST]:
            judged = judge(marking, marking.photos[each.photo_index], self.model.threshold)
            panels = {
                "Labels": judged_shapes(marking, judged.photo.labels, judged.labels),
                "Predictions": judged_predictions(marking, judged),
            }
            chips = [chip(f"{n:,} {names[key]}", key) for key, n in each.mistakes.items()]
            figures.append(self._side_by_side(each.photo_index, chips, list(panels.items())))
        total = len(errors.worst_photos)
        return section(
            "photos",
            "The worst photos",
            f"The model makes a mistake in {total:,} of {counted(len(marking.photos), 'photo')}"
            + (f"; these {MOST_WORST} have the most." if total > MOST_WORST else ".")
            + " White outlines are correct, and dotted ones, such as crowds, are not judged. In a "
            "crowded picture, a number stands for a class, and the key below lists every mistake."
            * bool(total),
            figures,
        )

    def differing(self, comparison: Comparison, models: Sequence[MarkedModel]) -> Iterator[Html]:
        for each in comparison.photos[:MOST_DIFFERING]:
            a, b = (
                judge(e.marking, e.marking.photos[each.photo_index], e.threshold) for e in models
            )
            # What both models miss is no difference, so it is drawn as plainly as what both find.
            labels = judged_shapes(models[0].marking, a.photo.labels, np.maximum(a.labels, CORRECT))
            labels = [replace(shape, remark="") for shape in labels]
            for index in each.labels:
                labels[index] = replace(
                    labels[index], style="missed", remark="differs", stands_out=True
                )
            panels = [("Labels", labels)]
            for side, (marked, judged) in enumerate(zip(models, (a, b), strict=True)):
                title = f"{each.found_alone[side]:,} found, {each.false_alone[side]:,} false"
                panels.append(
                    (
                        f"{short(marked.name, 30)} alone: {title}",
                        judged_predictions(marked.marking, judged),
                    )
                )
            yield self._side_by_side(each.photo_index, None, panels)

    def _side_by_side(
        self, index: int, summary: Content, panels: Sequence[tuple[str, Sequence[Shape]]]
    ) -> Html:
        sample = self.model.marking.photos[index].sample
        every = [shape for _, shapes in panels for shape in shapes]
        boxes = [shape.box for shape in every if shape.stands_out]
        view = View(sample, busiest_window(sample, np.array(boxes)), _ROW_WIDTH // len(panels))
        x1, y1, x2, y2 = view.window
        remarks = []
        if (x2 - x1, y2 - y1) != (sample.width, sample.height):
            whole = f"{sample.width}×{sample.height}"
            remarks.append(f"Showing {x2 - x1}×{y2 - y1} pixels of {whole}, from {x1}, {y1}.")
        if any(sum(map(view.shows, shapes)) > MOST_SHAPES for _, shapes in panels):
            remarks.append(f"At most {MOST_SHAPES} objects are drawn, mistakes first.")
        name = tag("strong", self.names[index])
        numbers = _numbers([shape for shape in every if view.shows(shape)])
        style = f"max-width:{max(_MOST_HEIGHT * view.size[0] // view.size[1], 200)}px"
        pictures = (
            tag(
                "div",
                tag("small", title),
                self.gallery.picture(view, shapes, title, numbers),
                style=style,
            )
            for title, shapes in panels
        )
        return tag(
            "figure",
            tag("figcaption", name, summary, tag("small", " ".join(remarks))),
            tag("div", pictures, class_="panels"),
            class_="photo",
        )


def _numbers(shapes: Sequence[Shape]) -> dict[str, int]:
    """A number for each class, the same in all pictures of a photo. Most mistakes come first."""
    mistakes = Counter(shape.name for shape in shapes if shape.stands_out)
    return {name: number for number, (name, _) in enumerate(mistakes.most_common(), start=1)}


def without_shared_folder(paths: Sequence[Path]) -> list[str]:
    """The page gets passed around, so it doesn't tell where the files lie."""
    whole = [os.path.abspath(as_text(path)) for path in paths]  # noqa: PTH100
    folder = os.path.commonpath([os.path.dirname(path) for path in whole])  # noqa: PTH120
    return [path.removeprefix(folder).lstrip(os.sep) for path in whole]
