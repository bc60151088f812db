"""`demo`."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field

from rcnn_deploy.core.files.locks import lock_new_folder
from rcnn_deploy.core.progress import Progress, note, step
from rcnn_deploy.core.reports import Block, Report
from rcnn_deploy.data.shapes import write_shapes
from rcnn_deploy.jobs.bench import bench
from rcnn_deploy.jobs.calling import AnyPath, Count, job, optional_path
from rcnn_deploy.jobs.evaluate import evaluate
from rcnn_deploy.jobs.export import export
from rcnn_deploy.jobs.networks import require_export_packages
from rcnn_deploy.jobs.predict import predict
from rcnn_deploy.jobs.train import train
from rcnn_deploy.jobs.verify import verify

# Each set's share of --images, and its seed.
SETS = {"train": (1.0, 1), "val": (0.05, 2), "unseen": (0.1, 3)}
LEAST_IMAGES = 4


@dataclass(frozen=True, repr=False)
class DemoResult(Report):
    model: Path
    predictions: Path

    def blocks(self) -> Iterator[Block]:
        yield f"The model is {self.model}. Its pictures are in {self.predictions}."


@job
def demo(
    *,
    out: AnyPath | None = None,
    images: Annotated[int, Field(ge=1, le=100_000)] = 1000,
    epochs: Count = 8,
    device: str = "auto",
    progress: Progress = False,
) -> DemoResult:
    """Generate shapes, then train, export, verify, evaluate, draw and benchmark."""
    require_export_packages("The demo")
    with lock_new_folder(optional_path(out), "demo") as out:
        data, model, unseen = out / "data", out / "model.onnx", out / "data" / "unseen"
        step("Generating shapes")
        for name, (share, seed) in SETS.items():
            write_shapes(data / name, max(round(share * images), LEAST_IMAGES), seed)
        run = _do(
            train, data / "train", val=data / "val", out=out / "run", preset="tiny", epochs=epochs
        )
        _do(export, run.best, model, device=device)
        _do(verify, run.best, model, images=unseen, count=4, device=device)
        _do(evaluate, model, unseen, device=device, json=out / "scores.json")
        _do(predict, model, unseen, out=out / "predictions", device=device)
        _do(bench, model, images=unseen, device=device, json=out / "bench.json")
    return DemoResult(model, out / "predictions")


def _do(function: Callable[..., Report], *arguments: Path, **keywords: object) -> Any:
    step(f"rcnn-deploy {function.__name__}")
    result = function(*arguments, **keywords)
    note(*result.blocks())
    if result.error:
        raise result.error
    return result
