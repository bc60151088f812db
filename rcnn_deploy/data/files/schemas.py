"""What the readers check their files' records with, so that a wrong one gives a short error."""

import reprlib
from collections.abc import Callable, Mapping
from functools import cache
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, ConfigDict, Field, TypeAdapter, ValidationError, create_model

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.pictures.limits import MAX_LABELLED_PIXELS
from rcnn_deploy.data.files.limits import MAX_COORDINATE

Coordinate = Annotated[float, Field(ge=-MAX_COORDINATE, le=MAX_COORDINATE, allow_inf_nan=False)]
Offset = Annotated[int, Field(ge=-MAX_COORDINATE, le=MAX_COORDINATE)]
Side = Annotated[int, Field(ge=0, le=MAX_COORDINATE)]
RunLength = Annotated[int, Field(ge=0, le=MAX_LABELLED_PIXELS)]
Point = tuple[Coordinate, Coordinate]
T = TypeVar("T")


class Record(BaseModel):
    """Base of the readers' schemas. Other keys are ignored, and 7 and "7" are the same."""

    model_config = ConfigDict(coerce_numbers_to_str=True, defer_build=True)


class Category(Record):
    id: int
    name: str


def coordinates(record: Mapping[str, Any], keys: str, *place: object) -> list[float]:
    """The values of a shape's `keys`, as in "x y r". One that ends in "?" is 0 if it is absent."""
    return list(vars(check(_shape_schema(keys), record, *place)).values())


@cache
def _shape_schema(keys: str) -> type[Record]:
    fields: Any = {key.rstrip("?"): (Coordinate, 0 if "?" in key else ...) for key in keys.split()}
    return create_model("Shape", __base__=Record, **fields)


@cache
def _validator(schema: Any) -> Callable[[object], Any]:
    if hasattr(schema, "model_validate"):
        return schema.model_validate
    return TypeAdapter(schema, config=Record.model_config).validate_python


def check(schema: type[T], value: object, file: object, *place: object) -> T:
    """Validate `value`, which stands at `place` in `file`, as a `Record` or a plain type."""
    try:
        return _validator(schema)(value)  # type: ignore[arg-type]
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
