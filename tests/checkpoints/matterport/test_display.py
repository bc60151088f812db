import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rcnn_deploy.checkpoints.matterport import keys, read_matterport
from rcnn_deploy.checkpoints.matterport.config import read_config
from rcnn_deploy.core.errors import InputError

CHANGED = {
    "IMAGE_MAX_DIM": 512,
    "IMAGE_MIN_DIM": None,
    "MEAN_PIXEL": np.array([90.5, 1, 1200.25]),
    "RPN_ANCHOR_SCALES": tuple(8 * 2 ** np.arange(5)),
    "RPN_ANCHOR_RATIOS": [0.25, 1, 4],
    "DETECTION_MIN_CONFIDENCE": 0.9,
}
NOISE = "Epoch 1/3\r 1/9 [=>..] - loss: 2.1\b\b\nUsing IMAGE_MAX_DIM 64 for previews\n"


def display(**changes):
    others = {"BACKBONE": "resnet50", "NAME": "my parts", "WEIGHT_DECAY": 1e-4, "OWN_KEY": "x y"}
    others |= {"BACKBONE_SHAPES": np.ones((5, 2)), "LOSS_WEIGHTS": {"rpn_class_loss": 1.0}}
    rows = sorted((keys.UNSET | others | CHANGED | changes).items())
    return "\nConfigurations:\n" + "".join(f"{key:30} {value}\n" for key, value in rows) + "\n\n"


@pytest.mark.parametrize(
    "save",
    [
        str.encode,
        lambda text: text.replace("DIM  ", "DIM\xa0 ").encode(),
        lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
        lambda text: re.sub(" +", " ", text).replace("\n", " \n").encode(),
        lambda text: text.replace("\n", "\n2019-03-01 10:00:00 INFO ").encode(),
        lambda text: (NOISE * 20_000 + text + NOISE + text).encode() + b"caf\xe9\0",
        lambda text: (text + display(IMAGE_RESIZE_MODE="crop", IMAGE_MIN_DIM=64)).encode(),
    ],
)
def test_a_log_gives_the_settings_that_were_printed(h5, write, save):
    spec = read_matterport(h5, write(save(display()), "run.log"), "a,b").spec
    assert spec == read_matterport(h5, "default", "a,b").spec.replace(
        long_side=512,
        short_side=0,
        pixel_mean=(90.5, 1, 1200.25),
        anchor_sizes=(8, 16, 32, 64, 128),
        anchor_ratios=(0.25, 1, 4),
        score_threshold=0.9,
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (display() + display(IMAGE_MAX_DIM=256), r"lines 3, \d+, which differ in IMAGE_MAX_DIM"),
        (display().partition("RPN_ANCHOR_SCALES")[0], "line 3: .* only from BACKBONE to RPN_"),
        (display().partition("IMAGE_MAX_DIM")[2], "only from IMAGE_MIN_DIM"),
        (display(MEAN_PIXEL="[1. 2.\n 3.]"), r"line 3: MEAN_PIXEL is '\[1. 2.'"),
        (display(BACKBONE=display), "own ResNet"),
        (NOISE, r"config\.display\(\)"),
    ],
    ids=["two", "no end", "no start", "wrapped", "function", "none"],
)
def test_a_log_that_would_mislead_is_refused(h5, write, text, message):
    with pytest.raises(InputError, match=message):
        read_matterport(h5, write(text.encode(), "run.log"), "a,b")


def test_a_script_is_read_under_any_name(write):
    script = "class A(Config):\n" + "".join(
        f" {k} = {v!r}\n" for k, v in sorted(keys.UNSET.items())
    )
    assert read_config(write(script, "config.txt")).source.endswith(":A")


@settings(max_examples=25)
@given(st.sampled_from(sorted(keys.UNSET)), st.text("0129.,e-[]() naNoe\n", max_size=12))
def test_any_value_gives_a_spec_or_a_clean_error(h5, key, text):
    path = h5.with_name("fuzz.log")
    path.write_text(display(**{key: text}))
    try:
        assert read_matterport(h5, str(path), "a,b").spec.num_classes == 2
    except InputError as error:
        assert "fuzz.log" in str(error)
