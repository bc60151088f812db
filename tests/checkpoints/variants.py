"""The frameworks' seeded variants, saved as their users would and then imported."""

import json
import re

import numpy as np

from benchmarks.frameworks.seeds import load_variant, seeded_tensor
from rcnn_deploy.checkpoints.opening import open_checkpoint
from rcnn_deploy.checkpoints.torchvision.config import ARGUMENTS
from tests.checkpoints.torch_writer import save, state_dict


def save_variant(name, folder):
    """Returns the checkpoint and its --config."""
    variant = load_variant(name)
    if variant.meta:
        content = {"meta": variant.meta, "state_dict": state_dict(variant.state)}
        return variant.saved or save(content, folder / "model.pth"), None
    path = save({"model": state_dict(variant.state)}, folder / "model.pth")
    if variant.config:
        return path, variant.config
    stated = {k: v for k, v in variant.settings.items() if k in ARGUMENTS}
    config = folder / "arguments.toml"
    config.write_text("".join(f"{key} = {json.dumps(value)}\n" for key, value in stated.items()))
    return path, config


def imported_variant(name, folder):
    return open_checkpoint(*save_variant(name, folder), None).read()


def imported(state, folder, config=None, classes=None, **options):
    path = save(state_dict(state), folder / "model.pth", **options)
    return open_checkpoint(path, config, classes).read()


def assert_same(a, b):
    assert a.spec == b.spec and a.weights.keys() == b.weights.keys()
    assert all(np.array_equal(values, b.weights[name]) for name, values in a.weights.items())


def before_0_13(state):
    """torchvision's keys as they were then."""

    def old(key):
        key = re.sub(r"(_blocks\.\d)\.0", r"\1", key).replace("head.conv.0.0", "head.conv")
        return re.sub(r"mask_head\.(\d)\.0", lambda n: f"mask_head.mask_fcn{int(n[1]) + 1}", key)

    return {old(key): values for key, values in state.items()}


def with_outputs(state, counts):
    """counts: how many outputs each layer, known by the end of its name, is to have."""
    changed = dict(state)
    for key, values in state.items():
        if ends := [end for end in counts if key.rpartition(".")[0].endswith(end)]:
            changed[key] = seeded_tensor(key, (counts[ends[0]], *values.shape[1:]))
    return changed


def with_coco_ids(state):
    return with_outputs(state, {"cls_score": 91, "r.bbox_pred": 364, "mask_fcn_logits": 91})


def imported_file(content, folder, config=None, classes=None, **options):
    """`content` is all that a training script saved."""
    return open_checkpoint(save(content, folder / "last.ckpt", **options), config, classes).read()
