import numpy as np
import pytest

from benchmarks.frameworks.seeds import (
    load_variant,
    published_shapes,
    sample,
    seeded_picture,
    stored_variants,
)
from rcnn_deploy.checkpoints.zoo import MODELS


@pytest.mark.parametrize("name", stored_variants())
def test_each_variant_finds_several_classes_without_near_ties(name):
    stages = load_variant(name).stages
    assert len(set(stages["class_ids"])) > 1
    assert (-np.diff(stages["scores"])).min() > 3e-4
    assert ("masks" in stages) == ("faster" not in name)


def test_the_picture_is_the_one_that_the_frameworks_saw():
    canvas = np.pad(
        seeded_picture()[..., ::-1] - [103.53, 116.28, 123.675], [(0, 10), (0, 14), (0, 0)]
    )
    stored = load_variant("detectron2/mask_r50").stages["canvas"]
    np.testing.assert_allclose(sample("canvas", canvas), stored, atol=1e-4)


@pytest.mark.parametrize("name", MODELS)
def test_every_ready_model_has_its_keys_stored(name):
    shapes = published_shapes(name)
    [[classes]] = {shapes[key] for key in shapes if key.endswith(("cls_score.bias", "fc_cls.bias"))}
    assert classes == (91 if name.startswith("torchvision") else 81)
