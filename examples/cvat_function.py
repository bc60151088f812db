"""An auto-annotation function for CVAT, which drafts a task's labels with an exported model.

    pip install cvat-cli
    cvat-cli --server-host ADDRESS task auto-annotate TASK_ID \
        --function-file examples/cvat_function.py -p model=str:model.onnx

The task's labels must have the names of the model's classes. docs/runtimes.md has the options.
"""

from typing import Any

import cvat_sdk.auto_annotation as cvataa
from cvat_sdk.masks import encode_mask
from cvat_sdk.models import LabeledShapeRequest
from PIL import Image

from rcnn_deploy import Predictor
from rcnn_deploy.data.labels.outlines import bridged, simplified


class Function:
    """boxes: give rectangles even if the model has masks. Other options go to `Predictor`."""

    def __init__(self, model: str, boxes: bool = False, **options: Any) -> None:
        self._predictor = Predictor(model, **options)
        self._gives_boxes = boxes or not self._predictor.spec.masks
        kind = "rectangle" if self._gives_boxes else "mask"
        classes = enumerate(self._predictor.class_names)
        labels = [cvataa.label_spec(name, class_id, type=kind) for class_id, name in classes]
        self.spec = cvataa.DetectionFunctionSpec(labels=labels)

    def detect(
        self, context: cvataa.DetectionFunctionContext, image: Image.Image
    ) -> list[LabeledShapeRequest]:
        found = self._predictor(image, score_threshold=context.conf_threshold)
        class_ids = found.class_id.tolist()
        if self._gives_boxes:
            return list(map(cvataa.rectangle, class_ids, found.xyxy.tolist()))

        shapes = []
        for class_id, mask in zip(class_ids, found.instance_masks, strict=True):
            patch = mask.patch()
            if not patch.pixels.any():  # Nobody could see or select such a shape.
                continue
            if context.conv_mask_to_poly:
                # Few enough points to edit, and one polygon even for an object in several parts.
                outline = bridged(simplified(mask.encoded()))
                shapes.append(cvataa.polygon(class_id, outline.astype(float).ravel().tolist()))
            else:
                *runs, x1, y1, x2, y2 = encode_mask(patch.pixels)
                corners = [x1 + patch.left, y1 + patch.top, x2 + patch.left, y2 + patch.top]
                shapes.append(cvataa.mask(class_id, [*runs, *corners]))
        return shapes


create = Function  # cvat-cli calls this with the parameters that follow -p.
