"""`Detections` in plain Python types, and in other libraries' forms."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from rcnn_deploy.core.errors import InputError, SetupError
from rcnn_deploy.core.measuring.scale import read_pixel_size, scale_at
from rcnn_deploy.core.measuring.table import OBJECT_KEYS, PIXEL_KEYS, Row, measure_masks
from rcnn_deploy.core.pictures.picture import Picture

if TYPE_CHECKING:
    from rcnn_deploy.core.detections import Detections


def as_dict(found: Detections) -> dict[str, Any]:
    columns: dict[str, Any] = {
        "class_id": found.class_id.tolist(),
        "class_name": found.class_name.tolist(),
        "confidence": decimals(found.confidence) if found.scored else None,
        "xyxy": decimals(found.xyxy),
        "rle": found.rle,
    }
    height, width = found.image_size
    rows = _rows(columns)
    return {"height": height, "width": width, "truncated": found.truncated, "detections": rows}


def as_records(found: Detections, picture: Picture | None, pixel_size: str | None) -> list[Row]:
    given = None if pixel_size is None else read_pixel_size(pixel_size)
    if masks := found.instance_masks:
        scale = scale_at(found.xyxy, picture, given)
        measured = measure_masks(masks, found.image_size, picture, scale)
    else:
        measured = [dict.fromkeys(PIXEL_KEYS) | {"object_id": i + 1} for i in range(len(found))]
    scores = decimals(found.confidence) if found.scored else [None] * len(found)
    objects = (
        (found.source, found.frame, found.time, id_, found.class_names[id_], score, *box)
        for id_, score, box in zip(
            found.class_id.tolist(), scores, decimals(found.xyxy), strict=True
        )
    )
    return [
        dict(zip(OBJECT_KEYS, values, strict=True)) | row
        for values, row in zip(objects, measured, strict=True)
    ]


def as_coco(
    found: Detections, image_id: int | str, category_ids: Mapping[str, int] | None
) -> list[dict[str, Any]]:
    categories = (found.class_id + 1).tolist()
    if category_ids is not None:
        names = found.class_name.tolist()
        if missing := sorted(set(names) - set(category_ids)):
            raise InputError(f"category_ids has no id for {', '.join(missing)}.")
        categories = [category_ids[name] for name in names]
    sides = found.xyxy[:, 2:] - found.xyxy[:, :2]
    columns: dict[str, Any] = {
        "image_id": [image_id] * len(found),
        "category_id": categories,
        "bbox": decimals(np.hstack([found.xyxy[:, :2], sides])),
        "score": decimals(found.confidence),
        "segmentation": found.rle,
    }
    return _rows(columns)


def as_supervision(found: Detections, masks: bool) -> Any:
    try:
        import supervision
    except ImportError as error:
        raise SetupError("to_supervision needs: pip install supervision") from error
    return supervision.Detections(
        xyxy=found.xyxy.copy(),
        mask=found.mask if masks else None,
        confidence=found.confidence.copy() if found.scored else None,
        class_id=found.class_id.astype(int),
        data={"class_name": found.class_name},
    )


def decimals(values: NDArray[np.floating[Any]]) -> list[Any]:
    """The shortest decimals that give the same float32: 0.9, not 0.8999999761581421."""
    return values.astype(str).astype(np.float64).tolist()


def _rows(columns: Mapping[str, Sequence[Any] | None]) -> list[dict[str, Any]]:
    present = {key: values for key, values in columns.items() if values is not None}
    return [dict(zip(present, row, strict=True)) for row in zip(*present.values(), strict=True)]
