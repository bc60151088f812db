"""`Detections`: the objects in one image, as a model found them or as they were labelled."""

from __future__ import annotations

import json
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from typing import Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

from rcnn_deploy.core import contract
from rcnn_deploy.core.borders import outline
from rcnn_deploy.core.boxes import Box, box_area
from rcnn_deploy.core.detections import conversions
from rcnn_deploy.core.detections.conversions import decimals as decimals
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.images import ImageSource, Pixels
from rcnn_deploy.core.masks import InstanceMask, Patch, PredictedMask, Rle, RleMask
from rcnn_deploy.core.measuring.table import Row
from rcnn_deploy.core.pictures.opening import open_pictures
from rcnn_deploy.core.pictures.picture import Picture
from rcnn_deploy.core.pictures.view import Rendering, View
from rcnn_deploy.core.spec.stages import OutputSpec

_ROWS_SHOWN = 20


@lru_cache(maxsize=1024)
def _no_crowds(count: int) -> NDArray[np.bool_]:
    """Read-only, so that the photos of a large dataset can share it."""
    return np.broadcast_to(False, count)


@dataclass(eq=False, repr=False)
class Detections:
    """Parallel arrays over N objects, best first, in the pixels of the input image.

    Index it as you would an array: `found[0]`, `found[:3]`, `found[found.confidence > 0.9]`.
    Everything about masks is computed on demand, and is `None` for a boxes-only model.
    """

    # [N, (x1, y1, x2, y2)], not rounded. float32, but a dataset keeps its files' float64.
    xyxy: NDArray[np.floating[Any]]
    confidence: NDArray[np.float32]  # [N]
    class_id: NDArray[np.int32]  # [N], indices into class_names
    class_names: tuple[str, ...]  # every class that the model knows
    image_size: tuple[int, int]  # (height, width)
    instance_masks: tuple[InstanceMask, ...] | None = None
    scored: bool = True  # False for labels, whose confidence is 1
    source: str | None = None  # the file or camera, where there is one
    frame: int | None = None  # from 0, within a video
    truncated: bool = False  # the model reached its max_detections, so there may be more objects
    time: float | None = None  # in seconds from a video's first frame
    # [N]: the labels that are regions to ignore in training and evaluation. By default, none.
    crowd: NDArray[np.bool_] = field(default_factory=lambda: _no_crowds(0))
    _mask: NDArray[np.bool_] | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        count = len(self.xyxy)
        if not self.crowd.any():
            self.crowd = _no_crowds(count)
        shapes = (self.xyxy.shape, self.confidence.shape, self.class_id.shape)
        if shapes != ((count, 4), (count,), (count,)):
            raise InputError(
                f"Expected xyxy, confidence and class_id of shapes (N, 4), (N,), (N,): {shapes}."
            )
        if len(self.crowd) != count:
            raise InputError(f"There are {count} boxes but {len(self.crowd)} values in crowd.")
        if self.instance_masks is not None and len(self.instance_masks) != count:
            raise InputError(f"There are {count} boxes but {len(self.instance_masks)} masks.")
        if count and not 0 <= self.class_id.min() <= self.class_id.max() < len(self.class_names):
            raise InputError(
                f"Class ids run from {self.class_id.min()} to {self.class_id.max()}, "
                f"but there are {len(self.class_names)} class names."
            )

    @classmethod
    def from_outputs(
        cls,
        outputs: Mapping[str, np.ndarray],
        index: int,
        spec: OutputSpec,
        image_size: tuple[int, int],
        score_threshold: float = 0.0,
    ) -> Self:
        """Copy image `index` out of a batch of the ONNX contract's outputs.

        score_threshold: that of the run. A full list may hold objects under it, which are dropped.
        """
        size = (int(image_size[0]), int(image_size[1]))
        count = int(outputs[contract.NUM_DETECTIONS][index])
        kept = np.flatnonzero(
            outputs[contract.SCORES][index][:count] >= np.float32(score_threshold)
        )
        extents = np.array(outputs[contract.BOXES][index][:count], np.float32)
        if spec.mask_paste == "rounded":
            extents = np.rint(extents)
            kept = kept[(extents[kept, 2:] > extents[kept, :2]).all(axis=1)]

        def take(name: str, dtype: type) -> Any:
            return np.asarray(outputs[name][index], dtype)[kept]

        masks = None
        if spec.masks:
            grids = zip(take(contract.MASKS, np.float32), extents[kept], strict=True)
            masks = tuple(PredictedMask(grid, box, size, spec.mask_paste) for grid, box in grids)
        boxes, scores = take(contract.BOXES, np.float32), take(contract.SCORES, np.float32)
        ids, truncated = take(contract.CLASS_IDS, np.int32), count >= spec.max_detections
        return cls(boxes, scores, ids, spec.class_names, size, masks, truncated=truncated)

    @classmethod
    def from_labels(
        cls,
        xyxy: ArrayLike,
        class_id: ArrayLike,
        class_names: Sequence[str],
        image_size: tuple[int, int],
        rle: Sequence[Mapping[str, Any]] | None = None,
    ) -> Self:
        """Ground truth, which has no scores. `class_id` indexes `class_names`."""
        size = (int(image_size[0]), int(image_size[1]))
        for mask in rle or ():
            if tuple(mask["size"]) != size:
                raise InputError(f"A mask's size is {mask['size']}, but the image's is {size}.")
        boxes = np.array(xyxy, np.float32).reshape(-1, 4)
        masks = None if rle is None else tuple(map(RleMask.from_coco, rle))
        return cls.ground_truth(boxes, class_id, tuple(class_names), size, masks)

    @classmethod
    def ground_truth(
        cls,
        xyxy: Sequence[Box] | np.ndarray,
        class_id: ArrayLike,
        class_names: tuple[str, ...],
        image_size: tuple[int, int],
        masks: tuple[InstanceMask, ...] | None = None,
        crowd: ArrayLike = (),
    ) -> Self:
        """`from_labels` for a dataset, whose boxes and masks are kept as they are."""
        boxes = np.array(xyxy) if len(xyxy) else np.zeros((0, 4), np.float32)
        ones, ids = np.ones(len(boxes), np.float32), np.array(class_id, np.int32)
        crowds = np.array(crowd, bool)
        return cls(boxes, ones, ids, class_names, image_size, masks, scored=False, crowd=crowds)

    def __len__(self) -> int:
        return len(self.xyxy)

    def __getitem__(self, key: int | slice | Sequence[int] | np.ndarray) -> Self:
        chosen = np.atleast_1d(np.arange(len(self))[key])
        masks = self.instance_masks
        return replace(
            self,
            xyxy=self.xyxy[chosen],
            confidence=self.confidence[chosen],
            class_id=self.class_id[chosen],
            crowd=self.crowd[chosen],
            instance_masks=None if masks is None else tuple(masks[i] for i in chosen),
        )

    def __iter__(self) -> Iterator[Self]:
        """Each object as a `Detections` of length 1."""
        return (self[i] for i in range(len(self)))

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Detections):
            return False
        return np.array_equal(self.crowd, other.crowd) and self.to_dict() == other.to_dict()

    def __repr__(self) -> str:
        height, width = self.image_size
        noun = "object" if len(self) == 1 else "objects"
        cap = ", truncated at the model's max_detections" if self.truncated else ""
        lines = [f"Detections: {len(self)} {noun} in a {width}×{height} image{cap}"]
        names = self.class_name[:_ROWS_SHOWN].tolist()
        for i, name in enumerate(names):
            score = f"  {self.confidence[i]:.2f}" if self.scored else ""
            corners = ", ".join(f"{value:.1f}" for value in self.xyxy[i])
            lines.append(f"{i:4}  {name:{max(map(len, names))}}{score}  ({corners})")
        if len(self) > _ROWS_SHOWN:
            lines.append(f"      and {len(self) - _ROWS_SHOWN} more")
        return "\n".join(lines)

    @property
    def class_name(self) -> NDArray[np.str_]:
        """[N]; an array, so that `found[found.class_name == "person"]` works."""
        return np.array([self.class_names[i] for i in self.class_id], np.str_)

    @property
    def mask(self) -> NDArray[np.bool_] | None:
        """bool [N, H, W]. It takes N·H·W bytes; `rle`, `polygons` and `area` don't need it."""
        if self._mask is None and self.instance_masks is not None:
            planes = np.zeros((len(self), *self.image_size), bool)
            for plane, patch in zip(planes, self.patches(), strict=True):
                plane[patch.window] = patch.pixels
            self._mask = planes
        return self._mask

    def patches(self) -> Iterator[Patch]:
        """Each mask cut to its box, one at a time; nothing for a boxes-only model."""
        return (mask.patch() for mask in self.instance_masks or ())

    @property
    def rle(self) -> list[Rle] | None:
        """COCO's `{"size": [H, W], "counts": str}` for each mask."""
        masks = self.instance_masks
        return None if masks is None else [mask.encoded().coco() for mask in masks]

    def encoded(self) -> Self:
        """The same objects, with each mask as a `RleMask`, which holds no pixels."""
        masks = self.instance_masks
        return replace(self, instance_masks=masks and tuple(mask.encoded() for mask in masks))

    @property
    def polygons(self) -> list[list[NDArray[np.int32]]] | None:
        """For each object, each part's outline, [K, (x, y)]. Filled as in COCO, it is `mask`."""
        return None if self.instance_masks is None else [outline(p) for p in self.patches()]

    @property
    def area(self) -> NDArray[np.float64]:
        """[N], in pixels: of the masks or, without them, of the boxes."""
        if self.instance_masks is None:
            return self.box_area
        return np.array([np.count_nonzero(patch.pixels) for patch in self.patches()], np.float64)

    @property
    def box_area(self) -> NDArray[np.float64]:
        return box_area(self.xyxy)

    def load_own_image(self, image: ImageSource) -> Pixels:
        """Decode `image`, refusing one of another size than these objects were found in."""
        return View.of(self._open_own_picture(image), Rendering()).whole()

    def _open_own_picture(self, image: ImageSource | Picture) -> Picture:
        """Of a stack, the frame that these objects were found in."""
        frames = [image] if isinstance(image, Picture) else open_pictures(image)
        picture = frames[self.frame if self.frame and self.frame < len(frames) else 0]
        height, width = picture.size
        if (height, width) != self.image_size:
            raise InputError(
                f"These detections belong to a {self.image_size[1]}×{self.image_size[0]} image, "
                f"not one of {width}×{height}. Pass the image as predicted."
            )
        return picture

    def crops(self, image: ImageSource, *, masked: bool = False) -> list[Pixels]:
        """A copy of the pixels that each box touches; with `masked`, black outside the mask."""
        if masked and self.instance_masks is None:
            raise InputError("These detections have no masks, so they have no masked crops.")
        pixels = self.load_own_image(image)
        corners = np.hstack([np.floor(self.xyxy[:, :2]), np.ceil(self.xyxy[:, 2:])])
        windows = [np.s_[y1:y2, x1:x2] for x1, y1, x2, y2 in corners.clip(0).astype(int)]
        if not masked:
            return [pixels[window].copy() for window in windows]
        crops, plane = [], np.zeros(self.image_size, bool)
        for window, patch in zip(windows, self.patches(), strict=True):
            plane[patch.window] = patch.pixels
            crops.append(pixels[window] * plane[window][..., None])
            plane[patch.window] = False
        return crops

    def instance_map(self) -> NDArray[np.uint16]:
        """uint16 [H, W]: i + 1 on object i, 0 elsewhere. The earlier object wins an overlap."""
        if self.instance_masks is None:
            raise InputError("These detections have no masks, so they have no instance map.")
        if len(self) > np.iinfo(np.uint16).max:
            raise InputError(f"An instance map holds 65,535 objects, not {len(self):,}.")
        numbers = np.zeros(self.image_size, np.uint16)
        for number, mask in reversed(list(enumerate(self.instance_masks, start=1))):
            patch = mask.patch()
            numbers[patch.window][patch.pixels] = number
        return numbers

    def to_dict(self) -> dict[str, Any]:
        """The image's size, `truncated` and a list of objects, in plain Python types."""
        return conversions.as_dict(self)

    def to_json(self) -> str:
        """`to_dict` as one line of JSON."""
        return json.dumps(self.to_dict(), ensure_ascii=False)

    def to_records(
        self, image: ImageSource | Picture | None = None, *, pixel_size: str | None = None
    ) -> list[Row]:
        """A flat row for each object, with its measurements; `None` where it has none.

        `image` adds the mean of each of its channels, and real sizes if its file states a scale.
        `pixel_size`, such as "0.65um", gives the scale instead.
        """
        picture = None if image is None else self._open_own_picture(image)
        return conversions.as_records(self, picture, pixel_size)

    def to_coco(
        self, image_id: int | str = 0, category_ids: Mapping[str, int] | None = None
    ) -> list[dict[str, Any]]:
        """COCO results. `category_ids` maps names to a dataset's ids; else `class_id` + 1."""
        return conversions.as_coco(self, image_id, category_ids)

    def to_supervision(self, *, masks: bool = True) -> Any:
        """The same objects as a `supervision.Detections`. Its masks take N·H·W bytes."""
        return conversions.as_supervision(self, masks)
