import numpy as np
import pytest

from rcnn_deploy.checkpoints.matterport import keys, read_matterport
from rcnn_deploy.core.errors import InputError
from tests.checkpoints.h5_writer import random_layers, training_anchors, write_h5


@pytest.fixture
def read(h5, write):
    def run(*lines, path=h5):
        config = write("class MyConfig(Config):\n" + "".join(f"    {line}\n" for line in lines))
        return read_matterport(path, config, "a,b")

    return run


def rows(imported):
    return {row.name: (row.value, row.origin) for row in imported.settings}


def test_a_config_is_required(h5):
    with pytest.raises(InputError, match=r"needs --config: .* image size, anchors"):
        read_matterport(h5, None, None)


def test_matterports_defaults(h5):
    imported = read_matterport(h5, "default", None)
    expected = {
        "class_names": ("class_1", "class_2"),
        **{"short_side": 800, "long_side": 1024, "shrink": False, "min_scale": 0},
        **{"resize_border": "zero", "resize_rounding": "down", "placement": "centre"},
        **{"canvas": "square", "canvas_multiple": 64, "pixel_mean": (123.7, 116.8, 103.9)},
        **{"pixel_std": (1, 1, 1), "block": "bottleneck", "stage_blocks": (1, 2, 1, 1)},
        **{"stem_width": 2, "stride_on": "first", "pool_padding": "end", "backbone_bias": True},
        **{"norm_epsilon": 1e-3, "pyramid_width": 6, "rpn_levels": (2, 3, 4, 5, 6)},
        **{"rpn_width": 10, "anchor_sizes": (32, 64, 128, 256, 512), "anchor_stride": 1},
        **{"anchor_ratios": (0.5, 1, 2), "anchor_position": "corner", "corner_offset": 1},
        **{"rpn_delta_scale": (0.1, 0.1, 0.2, 0.2), "box_delta_scale": (0.1, 0.1, 0.2, 0.2)},
        **{"max_size_delta": 20, "pre_nms_proposals": 6000, "proposal_nms": 0.7},
        **{"proposals": 1000, "roi_grid": "corners", "roi_level_size": 224, "roi_first_level": 2},
        **{"box_pool": 7, "box_width": 9, "head_norm": True, "class_choice": "best"},
        **{"score_threshold": 0.7, "detection_nms": 0.3, "max_detections": 100, "masks": True},
        **{"mask_pool": 14, "mask_width": 5, "mask_convs": 4, "mask_paste": "rounded"},
    }
    assert imported.spec.model_dump(include=set(expected)) == expected
    assert {name: origin for name, (_, origin) in rows(imported).items()} == (
        dict.fromkeys(keys.DEFAULTS, "assumed") | dict.fromkeys(keys.FROM_CHECKPOINT, "checkpoint")
    )
    assert "--classes" in imported.notes[0]


NO_LIMITS = {"canvas": "fit", "long_side": 0}
HONOURED = [
    ("IMAGE_RESIZE_MODE = 'pad64'", NO_LIMITS),
    ("IMAGE_RESIZE_MODE = 'none'", NO_LIMITS | {"short_side": 0, "canvas_multiple": 32}),
    ("IMAGE_MIN_DIM = 1024 / 2", {"short_side": 512}),
    ("IMAGE_MIN_DIM = None", {"short_side": 0}),
    ("IMAGE_MAX_DIM = 832", {"long_side": 832}),
    ("IMAGE_MIN_SCALE = 1.5", {"min_scale": 1.5}),
    ("MEAN_PIXEL = np.array([1, 2, 3.5])", {"pixel_mean": (1, 2, 3.5)}),
    ("MEAN_PIXEL = 126", {"pixel_mean": (126, 126, 126)}),
    ("RPN_ANCHOR_SCALES = [8, 16, 32, 64, 128]", {"anchor_sizes": (8, 16, 32, 64, 128)}),
    (
        "RPN_ANCHOR_SCALES = 8, 16, 32; BACKBONE_STRIDES = 4, 8, 16",
        {"anchor_sizes": (8, 16, 32, 32, 32), "rpn_levels": (2, 3, 4)},
    ),
    ("RPN_ANCHOR_RATIOS = [1 / 4, 1, 4]", {"anchor_ratios": (0.25, 1, 4)}),
    ("RPN_ANCHOR_STRIDE = 2", {"anchor_stride": 2}),
    ("RPN_BBOX_STD_DEV = [1, 2, 3, 4]", {"rpn_delta_scale": (2, 1, 4, 3)}),
    ("BBOX_STD_DEV = [1, 2, 3, 4]", {"box_delta_scale": (2, 1, 4, 3)}),
    ("PRE_NMS_LIMIT = 3000", {"pre_nms_proposals": 3000}),
    ("RPN_NMS_THRESHOLD = 0.9", {"proposal_nms": 0.9}),
    ("POST_NMS_ROIS_INFERENCE = 2000", {"proposals": 2000}),
    ("DETECTION_MIN_CONFIDENCE = None", {"score_threshold": 0}),
    ("DETECTION_NMS_THRESHOLD = 0.1", {"detection_nms": 0.1}),
    ("DETECTION_MAX_INSTANCES = 35", {"max_detections": 35}),
    ("MASK_POOL_SIZE = 28; MASK_SHAPE = [56, 56]", {"mask_pool": 28}),
    ("TRAIN_BN = None", {}),
]
REFUSED = [
    ("IMAGE_RESIZE_MODE = 'crop'", "training only"),
    ("IMAGE_RESIZE_MODE = 'sqare'", "Did you mean square"),
    ("IMAGE_MAX_DIM = 800", "multiple of 64"),
    ("IMAGE_MAX_DIM = 64000", "8192"),
    ("IMAGE_MIN_DIM = '512'", "valid integer"),
    ("IMAGE_MIN_DIM = 300.5", "integer"),
    ("MEAN_PIXEL = [1, 2, 3, 4]", "at most 3 items"),
    ("BACKBONE_STRIDES = [2, 4, 8, 16, 32]", "own ResNet"),
    ("BACKBONE = 'mobilenet'", "own ResNet"),
    ("COMPUTE_BACKBONE_SHAPE = 1", "own ResNet"),
    ("RPN_ANCHOR_SCALES = (4, 8, 16, 32, 64, 128)", "at most 5 items"),
    ("RPN_ANCHOR_RATIOS = [1]", "trained with 3 ratios"),
    ("RPN_ANCHOR_STRIDE = 3", "1 or 2"),
    ("DETECTION_MIN_CONFIDENCE = 90", "less than or equal to 1"),
    ("DETECTION_MAX_INSTANCES = 10**6", "5000"),
    ("MASK_SHAPE = [56, 56]", "gives 28×28"),
    ("TRAIN_BN = True", "own statistics"),
    ("IMAGE_PADDING = False", "IMAGE_RESIZE_MODE"),
]


@pytest.fixture(scope="module")
def default_spec(h5):
    return read_matterport(h5, "default", "a,b").spec


@pytest.mark.parametrize(("line", "changes"), HONOURED)
def test_a_setting_changes_just_its_fields(read, default_spec, line, changes):
    imported = read(line)
    assert imported.spec == default_spec.replace(**changes)
    assert rows(imported)[line.split()[0]][1] == "config"


@pytest.mark.parametrize(("line", "reason"), REFUSED)
def test_a_setting_is_refused_by_name(read, line, reason):
    with pytest.raises(InputError, match=f"MyConfig: {line.split()[0]} is .*{reason}"):
        read(line)


def test_every_setting_that_matters_has_a_case():
    tested = {line.split()[0] for line, _ in HONOURED + REFUSED}
    assert tested >= {*keys.DEFAULTS, *keys.GUARDS}


def test_sizes_come_from_the_file_whatever_the_config_says(read):
    imported = read("NUM_CLASSES = 81", "BACKBONE = 'resnet101'", "POOL_SIZE = 7")
    assert rows(imported)["NUM_CLASSES"] == (3, "checkpoint")
    assert imported.spec.stage_blocks == (1, 2, 1, 1)
    assert [note.split(" has ")[1].split()[0] for note in imported.notes] == [
        "BACKBONE",
        "NUM_CLASSES",
    ]


def test_coco_names_need_a_coco_config_and_80_classes(tmp_path, h5, write):
    path = write_h5(tmp_path / "m.h5", random_layers(classes=80))
    subclass = write("import coco\nclass Mine(coco.CocoConfig): GPU_COUNT = 1")
    assert read_matterport(path, subclass, None).spec.class_names[-1] == "toothbrush"
    assert read_matterport(path, "default", None).spec.class_names[-1] == "class_80"
    assert read_matterport(h5, "coco", None).spec.class_names == ("class_1", "class_2")


@pytest.mark.parametrize("stride", [1, 2])
def test_stored_anchors_fill_in_what_the_config_leaves_out(tmp_path, read, stride):
    anchors = training_anchors(256, (10, 24, 48, 96, 200), (0.3, 1, 1.75), stride)
    imported = read("IMAGE_MAX_DIM = 256", path=write_h5(tmp_path / "m.h5", None, "tf2", anchors))
    assert rows(imported)["RPN_ANCHOR_SCALES"] == ((10, 24, 48, 96, 200), "checkpoint")
    assert (imported.spec.anchor_ratios, imported.spec.anchor_stride) == ((0.3, 1, 1.75), stride)
    assert imported.notes == []


def test_a_config_that_departs_from_training_is_honoured_and_noted(tmp_path, read):
    path = write_h5(tmp_path / "m.h5", layout="tf2")
    imported = read("RPN_ANCHOR_SCALES = 8, 16, 32, 64, 128", path=path)
    assert imported.spec.anchor_sizes == (8, 16, 32, 64, 128)
    assert "the checkpoint's RPN_ANCHOR_SCALES = (32" in imported.notes[0]
    assert "128×128 canvas" in imported.notes[1]


@pytest.mark.parametrize("line", ["RPN_ANCHOR_STRIDE = {}", "RPN_ANCHOR_RATIOS = [1, 2, {}]"])
def test_a_number_too_large_to_compare_with_stored_anchors_is_refused(tmp_path, write, line):
    path = write_h5(tmp_path / "m.h5", layout="tf2")
    with pytest.raises(InputError, match=f"{line.split()[0]} is"):
        read_matterport(path, write(line.format(10**400), "c.toml"), None)


@pytest.mark.parametrize("spoil", [np.zeros_like, np.float16, lambda anchors: anchors[:, :-3]])
def test_anchors_that_are_not_exact_tell_nothing(tmp_path, read, spoil):
    path = write_h5(tmp_path / "m.h5", None, "tf2", spoil(training_anchors()))
    assert rows(read("pass", path=path))["RPN_ANCHOR_SCALES"][1] == "assumed"


def test_pixellib_runs_the_coco_weights_and_its_own_at_different_sizes(tmp_path, h5, default_spec):
    own = read_matterport(h5, "pixellib", "a,b").spec
    assert own == default_spec.replace(short_side=512, long_side=512)
    path = write_h5(tmp_path / "m.h5", random_layers(classes=80))
    assert read_matterport(path, "pixellib", None).spec == read_matterport(path, "coco", None).spec
