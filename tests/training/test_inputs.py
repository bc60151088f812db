"""What `--resume` accepts. None of it needs TensorFlow."""

import json
import shutil

import pytest

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.images import load_image, save_image
from rcnn_deploy.data.loading import ReadOptions, load_splits
from rcnn_deploy.data.shapes import write_shapes
from rcnn_deploy.training.inputs import read_inputs
from rcnn_deploy.training.state import Record, RunState, content_digest, data_digest
from tests.networks import SMALL


@pytest.fixture
def inputs(tmp_path):
    write_shapes(tmp_path / "data", 6, seed=0, size=32)

    def read(requested, **options):
        return read_inputs(
            [tmp_path / "data"], [], ReadOptions(), tmp_path / "run", requested, **options
        )

    return read


def save(inputs, parts=None, **fields):
    parts = parts or (inputs.train, inputs.val)
    fields = {
        "content_digest": content_digest(*parts, masks=True),
        "split_by_content": True,
        "split_by_likeness": True,
    } | fields
    record = Record(
        spec=SMALL,
        settings=inputs.settings,
        data_digest=data_digest(*parts),
        replicas=1,
        dtype="float32",
        **fields,
    )
    RunState(record, {}).save(inputs.run)


@pytest.mark.parametrize("fine_tuning", [False, True])
@pytest.mark.parametrize(
    "requested",
    [
        {"preset": "tiny", "frozen_stages": 3},
        {"backbone_weights": "", "frozen_stages": 1, "model": {"anchor_ratios": [1, 2.0]}},
        {"learning_rate": "1e-3", "epochs": "4", "scale_jitter": ["1", 2], "mixed_precision": "no"},
    ],
)
def test_the_command_that_started_a_run_resumes_it(inputs, requested, fine_tuning):
    started = inputs(requested, fine_tuning=fine_tuning)
    save(started)
    for again, with_source in [(requested, fine_tuning), (requested, False), ({}, False)]:
        assert inputs(again, fine_tuning=with_source, resume=True).settings == started.settings


@pytest.mark.parametrize(
    "change", [{"frozen_stages": 1}, {"preset": "tiny"}, {"model": {"short_side": 64}}]
)
def test_other_settings_are_refused(inputs, change):
    save(inputs({}))
    with pytest.raises(InputError, match=f"started with {next(iter(change))} ="):
        inputs(change, resume=True)


def test_a_later_setting_put_back_to_its_default_is_refused(inputs):
    save(inputs({"crop": 64}))
    with pytest.raises(InputError, match="started with crop = 64, not 0"):
        inputs({"crop": 0}, resume=True)


@pytest.mark.parametrize("change", ["mask", "polygon", "crowd", "photo"])
def test_changed_content_is_refused_though_names_and_boxes_are_the_same(inputs, tmp_path, change):
    labels, photo = tmp_path / "data/annotations.json", tmp_path / "data/shapes_00001.png"
    document = json.loads(labels.read_text())
    first, triangle = document["annotations"][0], [[2, 2, 20, 2, 2, 20]]
    first["segmentation"] = triangle
    if change == "mask":
        first["segmentation"] = {"size": [32, 32], "counts": [0, 2, 30, 1, 991]}
    labels.write_text(json.dumps(document))
    save(inputs({}))
    if change == "photo":
        save_image(photo, 255 - load_image(photo))
    first |= {
        "mask": {"segmentation": {"size": [32, 32], "counts": [0, 2, 31, 1, 990]}},
        "polygon": {"segmentation": [[2, 2, 20, 2, 20, 20]]},
        "crowd": {"iscrowd": 1},
    }.get(change, {})
    labels.write_text(json.dumps(document))
    with pytest.raises(InputError, match="a photo or a label has changed"):
        inputs({}, resume=True)


def test_a_format_1_run_keeps_its_split_though_copies_straddle_it(inputs, tmp_path):
    shutil.copytree(tmp_path / "data", tmp_path / "copies")
    shutil.move(tmp_path / "copies", tmp_path / "data")
    train, val = load_splits(tmp_path / "data", None, ReadOptions(), 0, by_content=False)
    assert train.digests & val.digests
    save(inputs({}), (train, val), format_version=1, content_digest=None, split_by_content=False)
    assert inputs({}, resume=True).val == val


def test_a_format_2_run_keeps_its_split_though_altered_copies_straddle_it(inputs, tmp_path):
    data = tmp_path / "data"
    shutil.rmtree(data)
    write_shapes(data / "a", 12, seed=0)
    shutil.copytree(data / "a", data / "b")
    for path in data.glob("b/*.png"):
        save_image(path, load_image(path) // 2 * 2)
    train, val = load_splits(data, None, ReadOptions(), 0, by_likeness=False)
    new = inputs({})
    assert {s.path.name for s in train.samples} & {s.path.name for s in val.samples}
    assert not {s.path.name for s in new.train.samples} & {s.path.name for s in new.val.samples}
    save(new, (train, val), split_by_likeness=False)
    assert inputs({}, resume=True).val == val
