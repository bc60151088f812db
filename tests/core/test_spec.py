import json
import zipfile

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rcnn_deploy.core.canvas import place
from rcnn_deploy.core.contract import METADATA_KEY, Metadata, ModelInfo
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.spec import ModelSpec, PredictorSpec
from rcnn_deploy.core.spec.model import gathered_values
from rcnn_deploy.core.spec.resnet import ResNetSpec
from tests.networks import IMPORTED, SMALL
from tests.released.results import FORMAT_1
from tests.settings_page import PAGE, page


def test_set_reads_numbers_lists_and_words():
    spec = SMALL.with_overrides(
        ["proposals = 5", "rpn_levels=[3, 4]", "canvas=square", "shrink=False", "class_names=1,猫"]
    )
    assert (spec.proposals, spec.rpn_levels, spec.canvas) == (5, (3, 4), "square")
    assert (spec.shrink, spec.class_names) == (False, ("1", "猫"))


@given(
    st.sampled_from(sorted(ModelSpec.model_fields)),
    st.text("0123456789.,-eE[]naNtrue ", max_size=8),
)
def test_any_set_gives_a_spec_that_survives_the_metadata_or_a_clean_error(key, value):
    try:
        info = ModelInfo(spec=IMPORTED.with_overrides([f"{key}={value}"]))
    except InputError as error:
        assert str(error).startswith("--set")
    else:
        assert ModelInfo.from_metadata(info.to_metadata(), "m.onnx") == info


@pytest.mark.parametrize(
    ("text", "message"),
    [("{", "damaged"), ("[" * 100_000, "damaged"), ('{"format_version": 2}', "Upgrade")],
    ids=["cut", "nested", "newer"],
)
def test_bad_metadata_is_refused(text, message):
    with pytest.raises(InputError, match=message):
        ModelInfo.from_metadata({METADATA_KEY: text}, "m.onnx")


def test_sizes_that_would_exhaust_memory_are_refused():
    with pytest.raises(InputError, match="8 GB"):
        SMALL.replace(proposals=20_000, pyramid_width=4096)
    with pytest.raises(InputError, match="limit is"):
        place(SMALL.replace(long_side=0), 1, 100_000)
    with pytest.raises(InputError, match="masks would need over 8 GB"):
        SMALL.replace(mask_upsamples=3, mask_width=256, max_detections=1000)


def test_every_key_is_saved():
    saved = json.loads(ModelInfo(spec=SMALL).to_metadata()[METADATA_KEY])["spec"]
    assert saved.keys() == ModelSpec.model_fields.keys()
    larger = ModelInfo(spec=SMALL.replace(mask_upsamples=2))
    assert ModelInfo.from_metadata(larger.to_metadata(), "m.onnx").spec.mask_size == 56
    with pytest.raises(InputError, match="weights fix it"):
        SMALL.with_overrides(["mask_upsamples=2"])


def test_the_settings_page_is_current():
    assert PAGE.read_text("utf-8") == page(), "Run: python -m tests.settings_page"


def test_the_keys_that_a_released_file_lacks_take_their_defaults():
    with zipfile.ZipFile(FORMAT_1 / "ours.keras") as archive:
        released = json.loads(archive.read("config.json"))["config"]["spec"]
    assert "mask_upsamples" not in released
    assert ModelSpec(**released).model_dump(mode="json", exclude_unset=True) == released
    assert ModelSpec(**released).mask_upsamples == 1


def test_a_stage_sees_its_own_settings_and_no_others():
    backbone = IMPORTED.only(ResNetSpec)
    assert (backbone.block, backbone.stem_width) == ("bottleneck", 8)
    assert not hasattr(backbone, "proposals")


def from_a_later_release(reader, **changes):
    fields = {"format_version": 1, "precision": "bf16", "spec": SMALL.model_dump() | changes}
    return reader.from_metadata({METADATA_KEY: json.dumps(fields)}, "m.onnx")


@pytest.mark.parametrize(
    "change",
    [
        {"groups": 32},
        {"block": "next"},
        {"backbone_family": "next"},
        {"placement": "end"},
        {"proposals": 10**5},
    ],
    ids=str,
)
def test_only_the_predictor_takes_a_file_that_differs_inside_the_graph(change):
    spec = from_a_later_release(Metadata[PredictorSpec], **change).spec
    assert (spec.class_names, spec.max_detections, spec.stem_width) == (("cat", "dog"), 10, 8)
    assert change.items() <= spec.model_dump().items()
    with pytest.raises(InputError, match=f"{min(change)} = .*Upgrade rcnn-deploy"):
        from_a_later_release(ModelInfo, **change)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"mask_paste": "padded"}, "mask_paste = 'padded'.*Upgrade rcnn-deploy"),
        ({"max_detections": "many"}, "invalid metadata.*Export it again"),
    ],
)
def test_the_predictor_refuses_what_it_needs_and_cannot_understand(change, message):
    with pytest.raises(InputError, match=message):
        from_a_later_release(Metadata[PredictorSpec], **change)


def test_what_is_gathered_counts_every_sample_and_the_thinnest_box():
    spec = ModelSpec(class_names=("a",), long_side=1333, pyramid_width=256, proposals=1000)
    assert gathered_values(spec.replace(box_bin_samples=2)) == 1000 * 49 * 16 * 256
    # A box across the whole of P2 spans 48 cells a bin, and its group is a quarter of them all.
    assert gathered_values(spec.replace(box_bin_samples=0)) >= 250 * 49 * (49 * 2) * 256
