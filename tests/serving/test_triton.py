import json

import pytest
from google.protobuf import text_format
from tritonclient.grpc import model_config_pb2 as schema

from rcnn_deploy import InputError, Predictor
from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.spec import ModelSpec
from rcnn_deploy.serving.triton import TritonModel
from tests.conftest import ROOT
from tests.inference import toy_model
from tests.serving.triton_rules import loaded_by_triton


def add(repository, model, name="m", target="cpu", precision="fp32"):
    session = Predictor(model, "cpu").session
    info = ModelInfo.from_metadata(session.metadata, "")
    info = info.model_copy(update={"target": target, "precision": precision})
    return TritonModel(repository, name, info, session.fixed_shape).add(model)


def files(folder):
    return {path: path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@pytest.mark.parametrize("target", ["cpu", "cuda"])
def test_a_real_export_batches(tmp_path, target):
    version = add(tmp_path, ROOT / "models/shapes.onnx", "my model", target)
    assert version == tmp_path / "my_model/1"
    config = loaded_by_triton(version)
    assert config.max_batch_size == 8 and config.HasField("dynamic_batching") == (target == "cuda")
    kinds = {"cpu": schema.ModelInstanceGroup.KIND_CPU, "cuda": schema.ModelInstanceGroup.KIND_GPU}
    assert [group.kind for group in config.instance_group] == [kinds[target]]
    assert (version / "labels.txt").read_text() == "circle\nrectangle\ntriangle\n"


@pytest.mark.parametrize("masks", [True, False])
@pytest.mark.parametrize("shape", [("batch", "height", "width"), (1, 48, 64), (2, 48, 64)])
def test_each_kind_of_file_loads_and_names_stay_text(tmp_path, shape, masks):
    names = ('a" } #\\n', "<b>x</b>", "猫 🐈")
    model = toy_model.write(tmp_path / "m.onnx", shape, masks=masks, class_names=names)
    version = add(tmp_path / "new/models", model, target="cuda")
    config = loaded_by_triton(version)
    assert [io.name for io in config.input if io.optional] == ["score_threshold"] * (48 in shape)
    assert tuple(json.loads(config.parameters["class_names"].string_value)) == names
    assert tuple((version / "labels.txt").read_text("utf-8").splitlines()) == names


def test_batches_stay_within_what_cuda_can_gather(tmp_path):
    info = ModelInfo(spec=ModelSpec(class_names=("a",), proposals=6000, pyramid_width=256))
    version = TritonModel(tmp_path, "m", info, None).add(ROOT / "models/shapes.onnx")
    config = text_format.Parse((version.parent / "config.pbtxt").read_text(), schema.ModelConfig())
    assert 1 <= config.max_batch_size < 8


def test_a_later_export_adds_a_version_and_keeps_edits(tmp_path):
    model, repository = toy_model.write(tmp_path / "m.onnx"), tmp_path / "models"
    add(repository, model, "other")
    config = add(repository, model).parent / "config.pbtxt"
    config.write_bytes(config.read_bytes().replace(b": 8", b": 4").replace(b"\n", b"\r\n"))
    before = files(repository)
    assert add(repository, model).name == "1" and files(repository) == before
    second = add(repository, toy_model.write(model, score_threshold=0.25))
    assert second.name == "2" and loaded_by_triton(second).max_batch_size == 4
    assert (second / "model.onnx").read_bytes() == model.read_bytes()
    assert before.items() < files(repository).items()


def test_tf32_is_off_while_the_newest_version_is_fp32(tmp_path):
    def cuda_options(precision, threshold):
        model = toy_model.write(tmp_path / "m.onnx", score_threshold=threshold)
        config = loaded_by_triton(add(tmp_path, model, target="cuda", precision=precision))
        accelerators = config.optimization.execution_accelerators.gpu_execution_accelerator
        return {each.name: dict(each.parameters) for each in accelerators}

    off = {"cuda": {"use_tf32": "0"}}
    steps = [("fp32", 0.1), ("fp32", 0.2), ("fp16", 0.3), ("fp32", 0.4), ("fp16", 0.5)]
    assert [cuda_options(*step) for step in steps] == [off, off, {}, off, {}]
    with (tmp_path / "m/config.pbtxt").open("a") as config:
        config.write("optimization { priority: PRIORITY_MAX }")
    with pytest.raises(InputError, match=r"would run in TF32.*use_tf32"):
        cuda_options("fp32", 0.6)


def test_another_model_of_that_name_is_left_alone(tmp_path):
    add(tmp_path, toy_model.write(tmp_path / "old.onnx", class_names=("a", "b", "c")), "ours")
    for path in ("theirs/config.pbtxt", "bare/1/model.onnx", "file"):
        (tmp_path / path).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / path).write_text("mine")
    model = toy_model.write(tmp_path / "m.onnx")
    before = files(tmp_path)
    for name in ("ours", "theirs", "bare", "file"):
        with pytest.raises(InputError, match=r"holds another model|is a file"):
            add(tmp_path, model, name)
    assert files(tmp_path) == before
