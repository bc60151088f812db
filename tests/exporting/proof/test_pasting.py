"""A whole `--paste` file: its proof, and everything that reads such a file."""

import json

import numpy as np
import onnx
import onnx_ir as ir
import pytest

from rcnn_deploy import Predictor
from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.graph.editing import rewire, serialise
from rcnn_deploy.exporting import exporter, graphs
from rcnn_deploy.exporting.passes.paste import add_pasting, tiles
from rcnn_deploy.exporting.proof.pasting import check_pasting
from rcnn_deploy.exporting.proof.probing import PROBABILITIES
from rcnn_deploy.inference.runtime.session import Session
from rcnn_deploy.network.checkpoint import save_checkpoint
from rcnn_deploy.serving.triton import TritonModel
from tests.exporting.passes.cuda_kernels import without_kernel
from tests.inference import fake_gpu, toy_model
from tests.inference.replay.comparing import PICTURES, assert_as_the_file
from tests.networks import IMPORTED
from tests.serving.triton_rules import loaded_by_triton


def toy_file(path, *shape, rule="rounded"):
    model = ir.from_proto(toy_model.build(*shape, mask_paste=rule))
    info = ModelInfo.from_metadata(model.metadata_props, "").model_copy(update={"paste": True})
    add_pasting(model, info.spec)
    path.write_bytes(serialise(graphs.labelled(model, info)))
    return info


@pytest.fixture
def export(cli, small_network, small_graph, monkeypatch, tmp_path):
    """Runs `export --paste`, without converting the network again."""
    monkeypatch.setattr(exporter, "convert", lambda *_: small_graph.clone())
    save_checkpoint(small_network, tmp_path / "small.keras")
    return lambda: cli("export", tmp_path / "small.keras", "-o", tmp_path / "m.onnx", "--paste")


def test_it_exports_verifies_and_shows(cli, export, small_onnx, tmp_path):
    model, report = tmp_path / "m.onnx", tmp_path / "report.json"
    assert "instance map of 30 objects in 3 images is exact" in export().out
    assert cli("verify", tmp_path / "small.keras", model, "--json", report).status == 0
    assert json.loads(report.read_text())["pasting"]["wrong_pixels"] == 0
    assert "num_detections,instances" in cli("inspect", model).out
    pasting, plain = (Predictor(file, "cpu")(PICTURES[0]) for file in (model, small_onnx))
    assert len(plain) and pasting == plain


def test_a_wrong_map_is_not_written(export, monkeypatch, tmp_path):
    monkeypatch.setattr(tiles, "MASK_THRESHOLD", 0.1)
    done = export()
    assert done.status and "pastes masks otherwise" in done.err
    assert not (tmp_path / "m.onnx").exists()


def test_objects_are_forced_where_a_model_finds_none(imported_graph):
    model = graphs.rewritten(imported_graph, ModelInfo(spec=IMPORTED, paste=True))
    shares = ir.convenience.create_value_mapping(model.graph)[PROBABILITIES]
    # The background always wins, but the classes keep their order.
    rewire(shares, lambda build: build("Mul", shares, np.float32([1e6, 1, 1])))
    model.graph.sort()
    content, images = serialise(model), PICTURES[0][None]
    assert Session(content, "cpu").run(images, 0.0)["num_detections"] == 0
    report = check_pasting(content, IMPORTED, lambda: [images], "cpu")
    assert report.objects and not report.wrong_pixels


def test_the_map_is_worked_out_unless_it_is_turned_off(tmp_path):
    toy_file(tmp_path / "m.onnx")
    image = toy_model.scene(blue=(14, 10, 50, 40))
    predictor = Predictor(tmp_path / "m.onnx", "cpu")
    run, feeds = predictor.session._session.run, {"images": image[None]}
    (instances,) = run(["instances"], feeds)[0]
    assert set(np.unique(instances)) == {0, 1, 2}
    np.testing.assert_array_equal(instances, predictor(image).instance_map())
    assert run(["instances"], feeds | {"paste": np.array(0, np.int32)})[0].size == 1
    assert "instances" not in predictor.session.run(image[None])


@pytest.mark.parametrize("shape", [("batch", "height", "width"), (2, 48, 64)])
def test_triton_is_told_of_the_map(tmp_path, shape):
    info = toy_file(tmp_path / "m.onnx", shape)
    predictor = Predictor(tmp_path / "m.onnx", "cpu")
    assert len(predictor(toy_model.scene())) == 1
    model = TritonModel(tmp_path / "models", "m", info, predictor.session.fixed_shape)
    assert loaded_by_triton(model.add(tmp_path / "m.onnx")).output[-1].name == "instances"


def test_a_gpu_has_every_kernel_and_replays_without_the_map(imported_graph, monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    fake_gpu.install(monkeypatch)
    info = ModelInfo(spec=IMPORTED, target="cuda", paste=True)
    content = graphs.checked_bytes(graphs.rewritten(imported_graph, info))
    assert without_kernel(onnx.load_model_from_string(content)) == []
    session = Session(content, "cuda")
    assert assert_as_the_file(session, Session(content, "cpu"), PICTURES[0][None]) != [0]
    assert session.replayer.outcomes == {"replayed": 1}
    assert session.run(PICTURES[0][None], paste=True)["instances"].shape == (1, 90, 120)
