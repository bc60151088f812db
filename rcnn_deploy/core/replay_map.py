"""What a `--target cuda` file says of its own graph, so that replay need not search for anything.

Every text in it is a tensor's name. Export may call its tensors and nodes whatever it likes.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Literal

from pydantic import BaseModel, ValidationError

REPLAY_KEY = "rcnn_deploy.replay"

CountKind = Literal["candidates", "taps", "long_taps", "masks"]


class Count(BaseModel):
    """A number that depends on the image, and says how many to take of some values."""

    kind: CountKind
    number: str  # int64 [1]
    values: str  # [..., N], where N is the most that the number can be


class Suppression(BaseModel):
    """One NMS, whose result the graph turns into a tensor of static shape."""

    kept: str  # the NMS node's output
    ranks: str  # float32 [batch, limit]: for each box kept, the count of boxes less its position


class Result(BaseModel):
    """What one stage hands to the later ones.

    Its kind says how far two right runs may differ. `features` and `probabilities` come from
    layers, which round differently from kernel to kernel. `choices` are indices, and `boxes` are
    float32 arithmetic on earlier results.
    """

    name: str
    kind: Literal["features", "probabilities", "choices", "boxes"]
    title: str  # for messages, such as "the proposals"
    from_masks: bool = False  # Whether it is right only if every object has a slot for its mask.


class ReplayMap(BaseModel):
    version: Literal[1] = 1
    canvas: str  # float32 [batch, height, width, 3]
    probabilities: str  # float32 [batch, proposals, background + classes]
    masks: str | None  # float32 [slots, S, S]: the batch's objects in order, then padding
    counts: list[Count]
    proposal_nms: Suppression
    detection_nms: Suppression
    results: list[Result]  # in the order of the stages

    @classmethod
    def from_metadata(cls, metadata: Mapping[str, str]) -> ReplayMap | None:
        """`None` if the file has no map that this version can follow."""
        try:
            return cls.model_validate_json(metadata.get(REPLAY_KEY, ""))
        except ValidationError:
            return None
