"""What an exported ONNX file promises: its inputs, outputs and metadata."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any, Generic, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.spec import ModelSpec, PredictorSpec
from rcnn_deploy.core.spec.fields import describe_invalid, refuse_if_newer
from rcnn_deploy.core.spec.stages import OutputSpec

FORMAT_VERSION = 1
OPSET = 17
METADATA_KEY = "rcnn_deploy"
MAX_METADATA_CHARACTERS = 4_000_000
# Only files of earlier releases have this entry: digests, with spaces between.
TRAINING_PHOTOS_KEY = "rcnn_deploy.training_photos"

IMAGES = "images"  # uint8 [batch, height, width, (r, g, b)]
SCORE_THRESHOLD = "score_threshold"  # float32 scalar; optional
PASTE = "paste"  # int32 scalar, with --paste; optional. 0 skips the work, and INSTANCES with it.

# Best first, and zero-padded to D = spec.max_detections.
BOXES = "boxes"  # float32 [batch, D, (x1, y1, x2, y2)], input pixels
SCORES = "scores"  # float32 [batch, D]
CLASS_IDS = "class_ids"  # int32 [batch, D], indices into spec.class_names
MASKS = "masks"  # float32 [batch, D, S, S], probabilities; absent without spec.masks
NUM_DETECTIONS = "num_detections"  # int32 [batch]
INSTANCES = "instances"  # int32 [batch, height, width], with --paste: a row + 1, or 0

PASTE_STAGE = "pasting"
# Every node's name starts with one of these and a slash, in this order of execution.
STAGES = (
    "preprocess",
    "backbone",
    "pyramid",
    "rpn",
    "proposals",
    "box_align",
    "box_head",
    "selection",
    "mask_align",
    "mask_head",
    "outputs",
    PASTE_STAGE,
)

Target = Literal["cpu", "cuda"]
Precision = Literal["fp32", "fp16", "int8"]
BatchShape = tuple[int, int, int]  # batch, height, width
Spec = TypeVar("Spec", ModelSpec, PredictorSpec)


def output_names(spec: OutputSpec) -> list[str]:
    """What the network gives, and `Detections` are made of."""
    return [BOXES, SCORES, CLASS_IDS, *([MASKS] if spec.masks else []), NUM_DETECTIONS]


class Metadata(BaseModel, Generic[Spec]):
    """The JSON stored under `METADATA_KEY`."""

    model_config = ConfigDict(frozen=True)

    format_version: int = FORMAT_VERSION
    spec: Spec
    target: str = "cpu"
    precision: str = "fp32"
    paste: bool = False
    # For fp16 and int8: how well the file agreed with fp32 on images held out of calibration.
    agreement: dict[str, float] | None = None
    # Sentences for whoever inspects the file, such as what tuning gave up.
    notes: tuple[str, ...] = ()
    # Digests of the photos that the model trained on; empty where they aren't known. They are
    # never written into the file: see `core.files.training_photos`.
    training_photos: frozenset[str] = Field(default=frozenset(), exclude=True, repr=False)

    @property
    def outputs(self) -> list[str]:
        return output_names(self.spec) + [INSTANCES] * self.paste

    def to_metadata(self) -> dict[str, str]:
        return {METADATA_KEY: self.model_dump_json()}

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str], source: str) -> Self:
        """Read the metadata of the ONNX file called `source`."""
        if METADATA_KEY not in metadata:
            raise InputError(
                f"{source} is an ONNX file that rcnn-deploy did not write. "
                "Make one from a checkpoint with `rcnn-deploy export`."
            )
        fields = read_versioned_json(metadata[METADATA_KEY], FORMAT_VERSION, source)
        fields["training_photos"] = read_digests(metadata.get(TRAINING_PHOTOS_KEY, ""))
        try:
            return cls.model_validate(fields)
        except ValidationError as error:
            refuse_if_newer(error, source)
            reason = describe_invalid(error, ModelSpec.model_fields)
            raise InputError(f"{source} has invalid metadata: {reason} Export it again.") from None


class ModelInfo(Metadata[ModelSpec]):
    """All of the metadata, as `export` writes it and `verify` must understand it."""

    target: Target = "cpu"
    precision: Precision = "fp32"


def write_digests(digests: frozenset[str]) -> str:
    """Sorted, so that the text says nothing of the files' names or order."""
    return " ".join(sorted(digests))


def read_digests(text: str) -> frozenset[str]:
    return frozenset(text.split())


def read_versioned_json(text: str | bytes, newest: int, source: str) -> dict[str, Any]:
    """Parse a model file's description, refusing a `format_version` past `newest`."""
    if len(text) > MAX_METADATA_CHARACTERS:
        raise InputError(
            f"{source} has over {MAX_METADATA_CHARACTERS:,} characters of metadata, "
            "so rcnn-deploy did not write it."
        )
    try:
        fields: dict[str, Any] = json.loads(text)
        is_newer = fields["format_version"] > newest
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{source} has damaged metadata. Write the file again.") from None
    if is_newer:
        raise InputError(
            f"{source} has format version {fields['format_version']}, and this rcnn-deploy reads "
            f"up to {newest}. Upgrade rcnn-deploy."
        )
    return fields
