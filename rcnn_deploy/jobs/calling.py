"""What every job does with its arguments.

The command line is built from the same signatures, and gives the first type of each union.
"""

import functools
import inspect
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, ParamSpec, TypedDict, TypeVar, get_type_hints

from pydantic import AfterValidator, Field, TypeAdapter, ValidationError

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.home import expand_home
from rcnn_deploy.core.progress import reporting
from rcnn_deploy.core.spec.stages import MAX_SIDE
from rcnn_deploy.data.options import BoxRule, FormatName, LabelFrame, ReadOptions

P = ParamSpec("P")
R = TypeVar("R")

AnyPath = Annotated[Path | str, AfterValidator(expand_home)]
Paths = Sequence[AnyPath] | AnyPath
# Without its note, `typing` would take this for `AnyPath`, and the shell's words for paths.
Name = Annotated[str | Path, AfterValidator(expand_home), 'a path, or a word such as "coco"']
Classes = Name | Sequence[str] | None
Pairs = Sequence[str] | str | Mapping[str, Any] | None  # "KEY=VALUE", or a dict
Count = Annotated[int, Field(ge=1)]
ImageSize = Annotated[int, Field(ge=32, le=MAX_SIDE)]
Minutes = Annotated[float, Field(gt=0, le=1e6)]


class Reading(TypedDict, total=False):
    """`ReadOptions` as keywords."""

    boxes_only: bool
    skip_missing: bool
    class_attribute: str | None
    data_format: FormatName | None
    plain_boxes: BoxRule | None
    label_frame: LabelFrame | None


def job(function: Callable[P, R]) -> Callable[P, R]:
    """Hold the arguments to their annotations, spell out `**reading`, and apply `progress`."""
    signature = inspect.signature(function)
    parameters = dict(signature.parameters)
    if parameters.pop("reading", None):
        for name, kind in get_type_hints(Reading).items():
            parameters[name] = inspect.Parameter(
                name,
                inspect.Parameter.KEYWORD_ONLY,
                default=getattr(ReadOptions(), name),
                annotation=kind,
            )
    signature = signature.replace(parameters=list(parameters.values()))

    @functools.wraps(function)
    def run(*arguments: Any, **keywords: Any) -> Any:
        given = signature.bind(*arguments, **keywords).arguments
        checked = {name: _checked(parameters[name], value) for name, value in given.items()}
        with reporting(checked.get("progress", False)):
            return function(**checked)  # type: ignore[call-arg]

    vars(run)["__signature__"] = signature
    return run


def _checked(parameter: inspect.Parameter, value: object) -> Any:
    try:
        return TypeAdapter(parameter.annotation).validate_python(value)
    except ValidationError as error:
        reason = error.errors()[0]["msg"].replace("Input", "It", 1)
        raise InputError(f"{parameter.name} can't be {value!r:.100}. {reason}.") from None


def optional_path(path: AnyPath | None) -> Path | None:
    return None if path is None else Path(path)


def as_list(value: Any) -> list[Any]:
    """One value stands for a list of one, and None for an empty one."""
    return [] if value is None else [value] if isinstance(value, str | Path | int) else list(value)


def files_among(*values: object) -> list[AnyPath]:
    return [value for value in values if isinstance(value, str | Path)]
