"""Settings: a group for each stage, and `ModelSpec`, which holds them all under flat keys."""

from rcnn_deploy.core.spec.model import MAX_PARAMETERS, ModelSpec, PredictorSpec
from rcnn_deploy.core.spec.stages import MAX_CLASSES, MAX_SIDE

__all__ = ["MAX_CLASSES", "MAX_PARAMETERS", "MAX_SIDE", "ModelSpec", "PredictorSpec"]
