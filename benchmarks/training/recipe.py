"""Try training settings on a split of a dataset's training photos. See README.md."""

import argparse
import json
import tempfile
import time
import tomllib
from pathlib import Path

from filelock import FileLock

from benchmarks.harness.environments import HERE
from rcnn_deploy.core.files.atomic import write_json
from rcnn_deploy.core.progress import reporting
from rcnn_deploy.data.loading import ReadOptions, load_splits
from rcnn_deploy.jobs.tensorflow_start import start_tensorflow
from rcnn_deploy.training.inputs import TrainingInputs
from rcnn_deploy.training.settings import resolve_settings

HELD_OUT = 0.25


def trial(data: Path, requested: dict[str, object], steps: int, run: Path) -> dict[str, float]:
    """The last epoch's AP. The dataset's own validation photos are never looked at."""
    start_tensorflow()
    from rcnn_deploy.training.opening import open_run

    train, held_out = load_splits(data, None, ReadOptions(), seed=0)[0].split(HELD_OUT, seed=0)
    epochs = max(round(steps / len(train)), 1)
    requested = {"epochs": epochs, "validate_every": epochs} | requested
    inputs = TrainingInputs(run, resolve_settings(requested), requested, train, held_out, False)
    started = time.process_time()
    with reporting(True), open_run(inputs, None) as trainer:
        trainer.train()
    last = trainer.record.history[-1]
    return {
        "steps": trainer.total_steps,
        "core_minutes": round((time.process_time() - started) / 60, 1),
        **{name: round(100 * last[name], 1) for name in ("box_ap", "mask_ap")},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("settings", nargs="*", help="lines of TOML, such as 'crop = 0'")
    parser.add_argument("--steps", type=int, default=560)
    parser.add_argument("--run", type=Path, help="keep the run in this folder")
    parser.add_argument("--out", type=Path, default=HERE / "results/recipe.json")
    options = parser.parse_args()
    requested = tomllib.loads("\n".join(options.settings))
    with tempfile.TemporaryDirectory() as folder:
        figures = trial(options.data, requested, options.steps, options.run or Path(folder))
    with FileLock(Path(tempfile.gettempdir(), "rcnn-deploy-recipe.lock")):
        rows = json.loads(options.out.read_text()) if options.out.exists() else []
        write_json(options.out, [*rows, {"data": options.data.name, "set": requested, **figures}])


if __name__ == "__main__":
    main()
