"""What the service takes and gives. OpenAPI is generated from these."""

from typing import Annotated, Any

from pydantic import BaseModel, Field


class Limits(BaseModel):
    max_megabytes: float = Field(description="The largest request body, in millions of bytes")
    max_megapixels: float = Field(description="The largest picture")
    max_queue: int = Field(description="Requests held at once, from upload to answer")


class Options(BaseModel, extra="forbid"):
    score_threshold: Annotated[float, Field(ge=0, le=1)] | None = Field(
        None, description="The least confidence to report; by default, the service's"
    )
    preview: bool = Field(False, description="Also return the upright picture")


class Rle(BaseModel):
    """A mask in COCO's compressed run-length encoding."""

    size: tuple[int, int] = Field(description="The picture's height and width")
    counts: str


class Detection(BaseModel):
    class_id: int
    class_name: str
    confidence: float
    xyxy: tuple[float, float, float, float] = Field(description="In the upright picture's pixels")
    rle: Rle | None = Field(None, description="Absent for a boxes-only model")


class Prediction(BaseModel):
    height: int
    width: int
    truncated: bool = Field(description="The model reached its max_detections")
    detections: list[Detection] = Field(description="Best first")
    preview: str | None = Field(None, description="If asked for: a JPEG, as a data URL")


class Model(BaseModel):
    name: str
    class_names: tuple[str, ...]
    masks: bool
    score_threshold: float
    max_detections: int
    fixed_shape: tuple[int, int, int] | None = Field(description="Batch, height and width")
    precision: str
    device: str
    batch_size: int
    limits: Limits


class Problem(BaseModel):
    detail: str = Field(description="The cause, and what to do")


_BYTES = {"type": "string", "format": "binary"}
IMAGE_BODY = {
    "required": True,
    "description": "One encoded image, recognised by its content",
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
