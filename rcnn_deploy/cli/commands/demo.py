from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Option

from rcnn_deploy.cli.commands import bench, evaluate, export, predict, verify
from rcnn_deploy.cli.console import out as console
from rcnn_deploy.cli.console import say
from rcnn_deploy.cli.exporting import require_export_packages
from rcnn_deploy.cli.options import Device
from rcnn_deploy.cli.training import run_training
from rcnn_deploy.core.files.locks import lock_new_folder
from rcnn_deploy.data.options import ReadOptions

# Each set's share of --images, and its seed.
SETS = {"train": (1.0, 1), "val": (0.05, 2), "unseen": (0.1, 3)}
LEAST_IMAGES = 4


def command(
    out: Annotated[
        Path | None, Option(metavar="DIR", help="Default: demo, then demo-2 and so on.")
    ] = None,
    images: Annotated[int, Option(min=1, max=100_000, help="How many to train on.")] = 1000,
    epochs: Annotated[int, Option(min=1, help="Passes over them.")] = 8,
    device: Device = "auto",
) -> None:
    """Generate shapes, then train, export, verify, evaluate, draw and benchmark."""
    require_export_packages("The demo")
    with lock_new_folder(out, "demo") as folder:
        _run(folder, images, epochs, device)


def _run(out: Path, images: int, epochs: int, device: str) -> None:
    from rcnn_deploy.data.shapes import write_shapes

    data, model = out / "data", out / "model.onnx"
    unseen = data / "unseen"

    console.rule("Generating shapes")
    for name, (share, seed) in SETS.items():
        write_shapes(data / name, max(round(share * images), LEAST_IMAGES), seed)
    console.rule("train")
    requested = {"preset": "tiny", "epochs": epochs}
    best = run_training(data / "train", data / "val", ReadOptions(), out / "run", requested)
    console.rule("export")
    export.command(best, model, device=device)
    console.rule("verify")
    verify.command(best, model, unseen, count=4, device=device)
    console.rule("evaluate")
    evaluate.command(model, unseen, device=device, json_file=out / "scores.json")
    console.rule("predict")
    predict.command(model, [str(unseen)], out / "predictions", device=device)
    console.rule("bench")
    bench.command([model], unseen, device=device, json_file=out / "bench.json")
    say(f"The model is {model}. Its pictures are in {out / 'predictions'}.")
