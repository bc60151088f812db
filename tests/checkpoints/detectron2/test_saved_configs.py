"""Configs as people keep them: by name, pickled, inside the checkpoint, and without limits."""

import pickle
from pathlib import Path

import numpy as np
import pytest
import yaml

from benchmarks.frameworks.seeds import load_variant
from rcnn_deploy.checkpoints.opening import open_checkpoint
from rcnn_deploy.core.errors import InputError
from tests.checkpoints.torch_writer import Made, save, state_dict
from tests.checkpoints.variants import assert_same, imported, imported_file, with_outputs

VARIANT = load_variant("detectron2/mask_r50")
DUMP = Path(VARIANT.config).read_text()
NAME = "mask_rcnn_R_50_FPN_3x"
ZOO = f"COCO-InstanceSegmentation/{NAME}.yaml"


class CfgNode(dict):
    """As yacs's, a dict that also has attributes."""

    def __init__(self, tree):
        super().__init__({k: CfgNode(v) if isinstance(v, dict) else v for k, v in tree.items()})
        vars(self)["__immutable__"] = True


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def under(config, state=VARIANT.state):
    return imported(state, Path(), config)


def under_text(text, state=VARIANT.state):
    Path("c.yaml").write_text(text)
    return under("c.yaml", state)


@pytest.mark.parametrize(
    "path",
    [
        *(f"{start}{NAME}.yaml" for start in ("runz/", "./", "", "/gone/", "runz\\", "Misc/")),
        *(f"configs/{ZOO}", f"../{ZOO}", f"runz/{NAME}", ZOO.replace("3x", "9x")),
        *("runz/Base-RCNN-FPN.yaml", "runz/cascade.yaml", f"detectron2/{NAME}.yaml"),
        *(f"/{NAME}", "/Base-RCNN-FPN"),
    ],
)
def test_a_path_that_is_not_there_is_no_zoo_config(path):
    with pytest.raises(InputError, match="there is no file at"):
        under(path)


@pytest.mark.parametrize("name", [ZOO[:-5], f"detectron2://{ZOO}", f"detectron2/{NAME}", NAME])
def test_the_zoos_own_names(name):
    assert under(name).spec == under(ZOO).spec


def test_a_forgotten_suffix_does_not_lead_past_the_users_file():
    Path(f"{NAME}.yaml").write_text(DUMP)
    with pytest.raises(InputError, match="there is no file at"):
        under(NAME)


def test_a_missing_base_is_the_zoos_only_by_its_own_folder_and_that_is_said():
    with pytest.raises(InputError, match="neither a file nor"):
        under_text(f"_BASE_: ../runz/{NAME}.yaml")
    assert "is not there, so the zoo's" in under_text(f"_BASE_: ../configs/{ZOO}").notes[0]


@pytest.mark.parametrize("protocol", [*range(6), "torch.save"])
def test_a_pickled_config_equals_its_dump(protocol):
    config = CfgNode(yaml.safe_load(DUMP))
    if protocol == "torch.save":
        save(config, Path("cfg"))
    else:
        Path("cfg").write_bytes(pickle.dumps(config, protocol))
    assert_same(under("cfg"), under(VARIANT.config))


@pytest.mark.parametrize(
    ("content", "words"),
    [({"MODEL": Made("os.mkdir", ("mark",))}, "Nothing was run"), ([1], "no MODEL section")],
)
def test_another_pickle_is_refused(content, words):
    with pytest.raises(InputError, match=words):
        under(save(content, Path("cfg.pkl")))
    assert not Path("mark").exists()


@pytest.mark.parametrize("config", [DUMP, CfgNode(yaml.safe_load(DUMP))], ids=["text", "object"])
def test_a_checkpoint_that_holds_its_config_needs_no_other(config):
    content = {"model": state_dict(VARIANT.state), "hyper_parameters": {"cfg": config}}
    found = imported_file(content, Path())
    assert_same(found, under(VARIANT.config))
    assert {(s.origin, s.place) for s in found.settings} == {("checkpoint", "hyper_parameters/cfg")}
    assert not open_checkpoint("last.ckpt", None, None).needs_config

    Path("c.yaml").write_text("INPUT: {MIN_SIZE_TEST: 512}")
    changed = imported_file(content, Path(), "c.yaml")
    assert changed.spec == found.spec.replace(short_side=512)
    assert "MIN_SIZE_TEST = 470" in changed.notes[0]
    with pytest.raises(InputError, match=r"two values for INPUT\.MIN_SIZE_TEST: .*old_cfg"):
        imported_file(content | {"old_cfg": DUMP.replace("470", "512")}, Path())


def test_rounded_anchor_sizes_are_kept_exactly():
    sizes = [[32, 40, 51], [64, 81, 102], [128, 161, 203], [256, 323, 406], [512, 645, 813]]
    state = with_outputs(VARIANT.state, {"objectness_logits": 9, "anchor_deltas": 36})
    spec = under_text(f"MODEL: {{ANCHOR_GENERATOR: {{SIZES: {sizes}}}}}", state).spec
    ours = np.outer(spec.anchor_sizes, spec.anchor_scales).ravel() * spec.anchor_corrections
    assert np.array_equal(np.float32(ours), np.ravel(sizes))


@pytest.mark.parametrize(("side", "is_said"), [(99999, False), (2**63, False), (10000, True)])
def test_a_huge_long_side_is_no_limit(side, is_said):
    found = under_text(f"INPUT: {{MAX_SIZE_TEST: {side}}}")
    assert (found.spec.short_side, found.spec.long_side) == (800, 0)
    assert any("no limit" in note for note in found.notes) == is_said


@pytest.mark.parametrize(
    ("count", "proposals", "expected"),
    [(-1, 80, 240), (-1, 1000, 1000), (99999, 1000, 1000), (2000, 1000, 2000)],
)
def test_any_number_of_detections(count, proposals, expected):
    rpn = f"MODEL: {{RPN: {{POST_NMS_TOPK_TEST: {proposals}}}}}"
    found = under_text(f"TEST: {{DETECTIONS_PER_IMAGE: {count}}}\n{rpn}")
    assert found.spec.max_detections == expected
    assert any("keeps the best 1,000" in note for note in found.notes) == (expected == 1000)
