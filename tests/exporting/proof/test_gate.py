"""The gate as `export` and `verify` run it, on files that were damaged on purpose."""

import json

import numpy as np
import onnx_ir as ir
import pytest

from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.errors import CheckFailedError
from rcnn_deploy.core.graph.editing import Builder, parse, producer_of, serialise
from rcnn_deploy.core.images import save_image
from rcnn_deploy.exporting.exporter import Export
from rcnn_deploy.exporting.graphs import labelled
from rcnn_deploy.network.checkpoint import save_checkpoint
from tests.inference import toy_model


def info_of(model):
    return ModelInfo.from_metadata(model.metadata_props, "")


def change(model, name, edit):
    """Put `edit(build, value)` in place of the tensor called `name`."""
    value = ir.convenience.create_value_mapping(model.graph)[name]
    uses, result = list(value.uses()), edit(Builder(producer_of(value)), value)
    for node, index in uses:
        node.replace_input_with(index, result)
    if value.is_graph_output():
        value.name, result.name = result.name, name
        result.type, result.shape = value.type, value.shape
        model.graph.outputs[model.graph.outputs.index(value)] = result
    model.graph.sort()
    return model


def times(factor):
    return lambda build, value: build("Mul", value, np.float32(factor))


def there_and_back(factor):
    """Changes nothing in float32. In float16, it overflows if the factor is large."""

    def edit(build, value):
        large = build("Mul", build("Cast", value, to=ir.DataType.FLOAT16), np.float16(factor))
        return build("Cast", build("Div", large, np.float16(factor)), to=ir.DataType.FLOAT)

    return edit


@pytest.fixture
def gate(tmp_path):
    """Judges a toy model on six photos of a red object, which scores 1, and a blue one: 0.8."""
    photos = [tmp_path / f"{index}.png" for index in range(6)]
    for index, path in enumerate(photos):
        save_image(path, toy_model.scene(blue=(30 + index, 10, 60, 40)))

    def run(name, edit, precision="int8", threshold=0.75, **own_spec):
        float32 = toy_model.build(score_threshold=threshold)
        info = info_of(ir.from_proto(float32)).model_copy(update={"precision": precision})
        model = toy_model.build(precision=precision, score_threshold=threshold, **own_spec)
        model = change(ir.from_proto(model), name, edit)
        content = Export(None, info).gated(model, float32.SerializeToString(), photos)
        return info_of(parse(content))

    return run


def test_a_faithful_file_passes_and_keeps_its_own_canvas(gate):
    info = gate("pixels", there_and_back(128), "fp16", canvas_multiple=64)
    assert (info.agreement["objects"], info.agreement["dropped"]) == (12, 0)
    assert (info.precision, info.spec.canvas_multiple) == ("fp16", 64)


def test_scores_that_slip_under_the_threshold_fail(gate):
    with pytest.raises(CheckFailedError, match="0 of blue in place of 6"):
        gate("class_scores", times(0.9))


def test_an_fp16_overflow_fails_on_a_cpu(gate):
    with pytest.raises(CheckFailedError, match=r"overflows .* passes 65,504"):
        gate("pixels", there_and_back(512), "fp16")


@pytest.mark.parametrize("output", ["boxes", "scores", "masks"])
@pytest.mark.parametrize("value", [np.nan, np.inf])
def test_an_output_that_is_not_finite_fails(gate, output, value):
    with pytest.raises(CheckFailedError, match=f"NaN in its {output}"):
        gate(output, times(value))


@pytest.mark.parametrize("fault", [None, "scores", "overflow"])
def test_verify_judges_as_export_does(cli, small_network, cuda_file, scenes, tmp_path, fault):
    save_checkpoint(small_network, tmp_path / "m.keras")
    # Random weights give many near ties, so all but one step of this "fp16" file is float32.
    model = parse(cuda_file("small"))
    labelled(model, info_of(model).model_copy(update={"precision": "fp16"}))
    if fault == "scores":
        ceiling = np.float32(small_network.spec.score_threshold * 0.99)
        change(model, "scores", lambda build, value: build("Min", value, ceiling))
    factor = 60_000 if fault == "overflow" else 1
    change(
        model,
        "masks",
        lambda build, x: times(0.25)(build, there_and_back(factor)(build, times(4)(build, x))),
    )
    (tmp_path / "m.onnx").write_bytes(serialise(model))
    options = ["--images", scenes[0].parent, "--count", 2, "--json", tmp_path / "r.json"]
    done = cli("verify", tmp_path / "m.keras", tmp_path / "m.onnx", *options, "--device", "cpu")
    cause = {None: "", "scores": "reports 0 objects", "overflow": "overflows"}[fault]
    assert (done.status, cause in done.err) == (int(bool(fault)), True), done.err
    assert json.loads((tmp_path / "r.json").read_text())["passed"] == (not fault)
