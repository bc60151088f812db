"""What the tests of `predict` put in and read back."""

import json
from pathlib import Path

from tests.inference import toy_model

OUT = Path("predictions")
BUSY = toy_model.scene(blue=(30, 3, 60, 40))


def files(folder):
    return {
        path.relative_to(folder).as_posix(): path.read_bytes()
        for path in sorted(Path(folder).rglob("[!.]*"))
        if path.is_file()
    }


def lines(out=OUT):
    return [json.loads(line) for line in Path(out, "detections.jsonl").read_bytes().splitlines()]
