"""Options that several commands share."""

from __future__ import annotations

from pathlib import Path
from typing import Annotated

from typer import Argument, Option

Config = Annotated[
    str | None,
    Option(
        "--config",
        metavar="FILE[:CLASS]|coco|pixellib|default",
        help="The settings an .h5 was trained with: your Python config (read, never run), a log "
        "with the output of config.display(), or TOML.",
    ),
]
Classes = Annotated[
    str | None,
    Option("--classes", metavar="a,b|FILE", help="An .h5's class names, without the background."),
]
Overrides = Annotated[
    list[str] | None,
    Option("--set", metavar="KEY=VALUE", help="Change a setting; `inspect` lists them."),
]
Device = Annotated[
    str, Option("--device", metavar="auto|cpu|cuda|cuda:N|tensorrt", help="Where the model runs.")
]
JsonFile = Annotated[
    Path | None, Option("--json", metavar="FILE", help="Also write the report as JSON.")
]
BoxesOnly = Annotated[bool, Option("--boxes-only", help="Use the boxes and ignore any masks.")]
SkipMissing = Annotated[
    bool, Option("--skip-missing", help="Go on without images that are labelled but absent.")
]
Preset = Annotated[
    str | None,
    Option("--preset", metavar="tiny|resnet18|resnet50", help="The network. Default: resnet18."),
]
SettingsFile = Annotated[
    Path | None, Option("--settings", metavar="FILE.toml", help="Training and model settings.")
]
Checkpoint = Annotated[Path, Argument(help="A .keras from `train`, or a Matterport .h5.")]
OutputModel = Annotated[
    Path, Option("--output", "-o", metavar="MODEL.onnx", help="The ONNX file to write.")
]
