"""What the service takes and gives. OpenAPI is generated from these."""

from typing import Annotated, Any

from pydantic import BaseModel, Field


class Limits(BaseModel):
    max_megabytes: float = Field(description="The largest request body, in millions of bytes")
    max_megapixels: float = Field(description="The largest picture, in millions of pixels")
    max_queue: int = Field(description="Requests held at once, from upload to answer")


class Options(BaseModel, extra="forbid"):
    score_threshold: Annotated[float, Field(ge=0, le=1)] | None = Field(
        None, description="The least confidence to report; by default, the service's"
    )
    preview: bool = Field(False, description="Also return the upright picture")
    untiled_threshold: Annotated[float, Field(ge=0, le=1)] | None = Field(
        None,
        description="For a client that filters by confidence itself. It replaces score_threshold "
        "unless the picture runs in tiles, where faint objects would change the others",
    )


class Rle(BaseModel):
    """A mask in COCO's compressed run-length encoding, which pycocotools.mask.decode reads."""

    size: tuple[int, int] = Field(description="The picture's height and width")
    counts: str = Field(description="The lengths of the runs down the columns, background first")


class Detection(BaseModel):
    """One object."""

    class_id: int = Field(description="Its place in the model's class_names, from 0")
    class_name: str = Field(description="The name of its class")
    confidence: float = Field(description="Its score, from 0 to 1")
    xyxy: tuple[float, float, float, float] = Field(
        description="Its box: left, top, right and bottom, in the upright picture's pixels"
    )
    rle: Rle | None = Field(None, description="Its mask. Absent for a boxes-only model")


class Prediction(BaseModel):
    """What the model found in one picture."""

    height: int = Field(description="The upright picture's height, in pixels")
    width: int = Field(description="The upright picture's width, in pixels")
    truncated: bool = Field(
        description="The model reached its max_detections, so there may be more objects"
    )
    detections: list[Detection] = Field(description="The objects, best first")
    warnings: list[str] | None = Field(
        None,
        description="Why the result may be poor, such as a picture that was shrunk too far. "
        "Absent if there are none",
    )
    preview: str | None = Field(None, description="If asked for: a JPEG, as a data URL")
    tiled: bool | None = Field(
        None, description="If untiled_threshold was given: whether the picture ran in tiles"
    )


class Model(BaseModel):
    name: str = Field(description="The ONNX file's name")
    class_names: tuple[str, ...] = Field(description="In the order of class_id")
    masks: bool = Field(description="Whether objects have masks as well as boxes")
    score_threshold: float = Field(description="What applies to a request that gives none")
    max_detections: int = Field(description="The most objects in one picture, or in one tile")
    lowers_scores: bool = Field(
        description="Whether a doubtful mask lowers its object's score, after max_detections has "
        "applied. An answer can then be truncated with fewer objects than that"
    )
    fixed_shape: tuple[int, int, int] | None = Field(
        description="Batch, height and width; null if the model takes any size"
    )
    precision: str = Field(description="fp32, fp16 or int8")
    device: str = Field(description="Where the model runs")
    batch_size: int = Field(description="The most pictures that run together")
    limits: Limits = Field(description="What the service accepts")


class Problem(BaseModel):
    detail: str = Field(description="The cause, and what to do")


_BYTES = {"type": "string", "format": "binary"}
IMAGE_BODY = {
    "required": True,
    "description": "One image file, recognised by its content. Send its bytes, or a form with the "
    "file under any field name",
    "content": {
        "application/octet-stream": {"schema": _BYTES},
        "image/*": {"schema": _BYTES},
        "multipart/form-data": {
            "schema": {"type": "object", "properties": {"file": _BYTES}, "required": ["file"]}
        },
    },
}
PROBLEMS: dict[int | str, dict[str, Any]] = {
    status: {"model": Problem, "description": description}
    for status, description in {
        400: "The body is not an image that the model can take",
        403: "The request comes from a foreign web page, or by an unknown name",
        408: "The body stopped arriving",
        413: "The body or the picture is over its limit",
        422: "A query parameter is unknown or out of range",
        500: "The model failed",
        503: "The queue is full; try again after Retry-After seconds",
    }.items()
}
