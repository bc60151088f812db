"""Writes docs/settings.md from the settings' fields: `python -m tests.settings_page`."""

import json
from pathlib import Path
from typing import Literal, get_args, get_origin

from rcnn_deploy.core.spec import ModelSpec, stages
from rcnn_deploy.training.settings import TrainSettings

PAGE = Path(__file__).parent.parent / "docs/settings.md"
# A key that several stages read is listed under the first.
SECTIONS = {
    "Outputs": stages.OutputSpec,
    "Preprocessing": stages.PreprocessSpec,
    "Backbone": stages.BackboneSpec,
    "Pyramid": stages.PyramidSpec,
    "Anchors and RPN": stages.RpnSpec,
    "Proposals": stages.ProposalSpec,
    "ROIAlign": stages.RoiAlignSpec,
    "Box head": stages.BoxHeadSpec,
    "Selection": stages.SelectionSpec,
    "Mask head": stages.MaskHeadSpec,
}
MODEL = """\
<!-- Written by `python -m tests.settings_page`. Edit the fields' descriptions, not this page. -->

# Settings

## Model

A model's settings, its spec, travel inside its checkpoint and its ONNX file, and \
`rcnn-deploy inspect` lists them. Change one for an export with `--set KEY=VALUE`, a list as \
`--set rpn_levels=3,4,5`, or for a training under `[model]` in its \
[settings file](training.md#settings). A preset or an imported checkpoint has its own defaults.

| Kind | Meaning |
|---|---|
| deployment | Each export may choose it, and `verify` takes it from the ONNX file |
| trained | The weights were trained to it. `--set` can change it, but rarely should. |
| length | The weights fix how many values it has. Classes may be renamed. |
| structural | The weights' shapes fix it, so `--set` and `--from` refuse a change |

Pyramid level n has a stride of 2ⁿ pixels. A level that neither the RPN nor ROIAlign reads is not \
computed.

A spec may ask for up to 5,000 classes, 8,192 pixels a side, 20,000 proposals, 5,000 detections, \
400 million weights and 8 GB of pooled features an image. One past these is refused before \
anything is built.
"""
TRAINING = """\
## Training

These go at the top of the file given to `train --settings`. A \
[preset](training.md#starting-points) changes some defaults, and names its `backbone_weights`. \
Without one, the [plan](training.md#the-plan) derives several.
"""


def table(group, keys, headings):
    rows = [headings, ["---"] * len(headings)]
    for key in keys:
        field = group.model_fields[key]
        default = "" if field.is_required() else f"`{json.dumps(field.default)}`"
        if get_origin(field.annotation) is Literal:
            others = (value for value in get_args(field.annotation) if value != field.default)
            default += f" (or {', '.join(f'`{json.dumps(value)}`' for value in others)})"
        kind = field.json_schema_extra["kind"]
        rows.append([f"`{key}`", default, *[kind] * bool(kind), field.description])
    return "".join(f"| {' | '.join(row)} |\n" for row in rows)


def page():
    parts, left = [MODEL], dict(ModelSpec.model_fields)
    for title, group in SECTIONS.items():
        keys = [key for key in group.model_fields if left.pop(key, None)]
        parts += [f"### {title}\n", table(group, keys, ["Key", "Default", "Kind", "Meaning"])]
    assert not left, f"No section lists {', '.join(left)}"
    training = table(TrainSettings, TrainSettings.model_fields, ["Key", "Default", "Meaning"])
    return "\n".join([*parts, TRAINING, training])


if __name__ == "__main__":
    PAGE.write_text(page(), "utf-8")
