"""The frameworks' seeded variants, saved as their users would and then imported."""

import json

from benchmarks.frameworks.seeds import load_variant
from rcnn_deploy.checkpoints.opening import open_checkpoint
from rcnn_deploy.checkpoints.torchvision.config import Arguments
from tests.checkpoints.torch_writer import save, state_dict


def save_variant(name, folder):
    """Returns the checkpoint and its --config."""
    variant = load_variant(name)
    path = save({"model": state_dict(variant.state)}, folder / "model.pth")
    if variant.config:
        return path, variant.config
    stated = {k: v for k, v in variant.settings.items() if k in Arguments.model_fields}
    config = folder / "arguments.toml"
    config.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in stated.items()))
    return path, config


def imported_variant(name, folder):
    return open_checkpoint(*save_variant(name, folder), None).read()
