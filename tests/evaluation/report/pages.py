"""Report pages for made-up labels and detections."""

from html.parser import HTMLParser

import numpy as np
import pytest

from rcnn_deploy.core.pictures.opening import open_view
from rcnn_deploy.core.pictures.view import Rendering
from rcnn_deploy.evaluation.average_precision import score
from rcnn_deploy.evaluation.errors.analysis import analyse
from rcnn_deploy.evaluation.errors.comparison import MarkedModel, compare
from rcnn_deploy.evaluation.marking import mark
from rcnn_deploy.evaluation.report import pictures
from rcnn_deploy.evaluation.report.page import write_page
from rcnn_deploy.evaluation.result import EvaluateResult


class Page(HTMLParser):
    def __init__(self, markup):
        super().__init__()
        self.markup, self.elements, self.text = markup, [], ""
        self.feed(markup)

    def handle_starttag(self, name, attributes):
        self.elements.append((name, dict(attributes)))

    def handle_data(self, data):
        self.text += data + "\n"

    def all(self, wanted):
        return [attributes for name, attributes in self.elements if name == wanted]


def write(path, dataset, *models, name="m.onnx"):
    """Every photo is black."""
    marked = [MarkedModel(name, 0.5, mark(dataset, detections)) for detections in models]
    result = EvaluateResult(
        **vars(score(marked[0].marking)),
        left_out=0,
        max_detections=100,
        model_has_masks=True,
        errors=analyse(marked[0].marking, 0.5),
        comparison=compare(*marked) if len(models) > 1 else None,
    )
    with pytest.MonkeyPatch.context() as patch:
        black = open_view(np.zeros((100, 100, 3), np.uint8), Rendering())
        patch.setattr(pictures, "open_sample", lambda *_: black)
        write_page(path, result, marked, name, [name], Rendering())
    return Page(path.read_text("utf-8"))
