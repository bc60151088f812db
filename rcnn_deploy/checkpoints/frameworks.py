"""Whose model a state dict is, and the reader that takes it."""

from __future__ import annotations

from rcnn_deploy.checkpoints.detectron2 import Detectron2
from rcnn_deploy.checkpoints.mmdetection import MMDetection
from rcnn_deploy.checkpoints.pytorch.kinds import refuse_unsupported, unknown_model
from rcnn_deploy.checkpoints.tensor_files import TensorFile
from rcnn_deploy.checkpoints.torchvision import Torchvision
from rcnn_deploy.checkpoints.zoo import ReadyModel

Reader = Detectron2 | MMDetection | Torchvision
# Each framework is known by how the keys of its RPN start.
FRAMEWORKS: dict[str, type[Reader]] = {
    "proposal_generator.": Detectron2,
    "rpn.head.": Torchvision,
    "rpn_head.": MMDetection,
}


def reader_for(file: TensorFile, ready: ReadyModel | None) -> Reader:
    refuse_unsupported(file.tensors, file.path)
    for prefix, framework in FRAMEWORKS.items():
        if any(key.startswith(prefix) for key in file.tensors):
            return framework(file, ready)
    raise unknown_model(file.tensors, file.path)
