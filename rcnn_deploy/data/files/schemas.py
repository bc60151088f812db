"""What the readers check their files' records with, so that a wrong one gives a short error."""

from __future__ import annotations

import reprlib
from typing import Annotated, TypeVar

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.images import MAX_IMAGE_PIXELS
from rcnn_deploy.data.limits import MAX_COORDINATE

Coordinate = Annotated[float, Field(ge=-MAX_COORDINATE, le=MAX_COORDINATE, allow_inf_nan=False)]
Offset = Annotated[int, Field(ge=-MAX_COORDINATE, le=MAX_COORDINATE)]
Side = Annotated[int, Field(ge=0, le=MAX_COORDINATE)]
RunLength = Annotated[int, Field(ge=0, le=MAX_IMAGE_PIXELS)]
Point = tuple[Coordinate, Coordinate]


class Record(BaseModel):
    """Base of the readers' schemas. Other keys are ignored, and 7 and "7" are the same."""

    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)


class Outline(Record):
    points: list[Point]


R = TypeVar("R", bound=Record)


def check(schema: type[R], value: object, file: object, *place: object) -> R:
    """Validate `value`, which stands at `place` in `file`."""
    try:
        return schema.model_validate(value)
    except ValidationError as error:
        first = error.errors(include_url=False)[0]
        where = ".".join(str(part) for part in (*place, *first["loc"])) or "the top level"
        if first["type"] == "missing":
            cause = "is missing"
        else:
            expected = (
                "Input should be an object" if first["type"] == "model_type" else first["msg"]
            )
            cause = f"is {reprlib.repr(first['input']):.80}. {expected}"
        raise InputError(f"{file}: {where} {cause}. Correct it, or export again.") from None


def stated_size(height: int | None, width: int | None) -> tuple[int, int] | None:
    """Tools write 0 or nothing for a size they don't know."""
    return (height, width) if height and width else None
