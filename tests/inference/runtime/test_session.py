import json

import numpy as np
import onnx
import psutil
import pytest

from rcnn_deploy import InputError
from rcnn_deploy.inference.runtime.session import Session
from tests.inference import toy_model

IMAGES = toy_model.scene()[None]


def edited(change):
    model = toy_model.build()
    change(model)
    return model.SerializeToString()


def newer(model):
    entry = model.metadata_props[0]
    entry.value = json.dumps(json.loads(entry.value) | {"format_version": 99})


def test_run_gives_every_output_even_extra_ones():
    extra = onnx.helper.make_tensor_value_info("peak", onnx.TensorProto.FLOAT, None)
    session = Session(edited(lambda model: model.graph.output.append(extra)), "cpu")
    outputs = session.run(IMAGES)
    assert list(outputs) == ["boxes", "scores", "class_ids", "masks", "num_detections", "peak"]
    assert outputs["peak"].tolist() == [[255, 0, 0]]
    assert (session.provider, session.fixed_shape) == ("CPUExecutionProvider", None)
    assert session.cpu_nodes() == []


@pytest.mark.parametrize(("side", "expected"), [(128, [7]), (256, [2, 2, 2, 1]), (512, [1] * 7)])
def test_a_cpu_cuts_up_a_batch_of_large_canvases(side, expected, monkeypatch):
    session = Session(toy_model.build(canvas="square", long_side=side).SerializeToString(), "cpu")
    images = np.stack([np.roll(IMAGES[0], shift, 1) for shift in range(7)])
    whole, sizes, run = session.run(images), [], session.run
    monkeypatch.setattr(session, "run", lambda part, _: sizes.append(len(part)) or run(part))
    np.testing.assert_equal(session.run_in_parts(images), whole)
    assert sizes == expected


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "is empty"),
        (b"hello, world", "not an ONNX file"),
        (toy_model.build().SerializeToString()[:999], "cut short"),
        (b"\x89HDF\r\n", "a checkpoint.*rcnn-deploy export"),
        (edited(lambda model: model.metadata_props.pop()), "rcnn-deploy did not write"),
        (edited(newer), "format version 99.*Upgrade"),
        (edited(lambda model: model.graph.output.pop()), "lacks the inputs or outputs"),
        (edited(lambda model: setattr(model.graph.node[0], "op_type", "Odd")), "can't load.*Odd"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_model_is_refused_quietly_with_the_cause(tmp_path, capfd, content, cause):
    (tmp_path / "bad.onnx").write_bytes(content)
    with pytest.raises(InputError, match=cause) as refusal:
        Session(tmp_path / "bad.onnx", "cpu")
    assert "bad.onnx" in str(refusal.value)
    assert capfd.readouterr() == ("", "")


def test_a_file_with_settings_that_this_version_lacks_runs(toy):
    def later(model):
        fields = json.loads(model.metadata_props[0].value)
        fields["spec"] |= {"roi_grid": "adaptive", "groups": 32}
        model.metadata_props[0].value = json.dumps(fields)

    outputs = Session(edited(later), "cpu").run(IMAGES)
    np.testing.assert_equal(outputs, Session(toy, "cpu").run(IMAGES))


def test_bad_arguments_are_refused(toy, tmp_path):
    with pytest.raises(InputError, match="No such file"):
        Session(tmp_path / "absent.onnx")
    with pytest.raises(InputError, match="Did you mean cuda"):
        Session(toy, "cdua")
    with pytest.raises(InputError, match="threads"):
        Session(toy, threads=0)
    for images in (IMAGES[0], IMAGES / 255, IMAGES[:0]):
        with pytest.raises(InputError, match="uint8 batch"):
            Session(toy, "cpu").run(images)


def test_an_image_whose_canvas_is_too_large_is_refused():
    session = Session(toy_model.build(long_side=0).SerializeToString(), "cpu")
    with pytest.raises(InputError, match="canvas"):
        session.run(np.zeros((1, 2, 4000, 3), np.uint8))


def test_threads_sets_the_number_of_workers(toy):
    def running():
        return {thread.id for thread in psutil.Process().threads()}

    sessions = [Session(toy, "cpu", 1)]
    for threads in (1, 4):
        before = running()
        sessions.append(Session(toy, "cpu", threads))
        assert len(running() - before) == threads - 1


def test_profiling_writes_a_trace(toy, tmp_path):
    session = Session(toy, "cpu", profile_prefix=str(tmp_path / "trace"))
    session.run(IMAGES)
    events = json.loads(session.end_profiling().read_text())
    assert "TopK" in {event.get("args", {}).get("op_name") for event in events}


@pytest.mark.parametrize("start", [b"\x80\x02\x8a\n", b'\n\x01\0\0\0\0\0\0{"a":'])
def test_a_pickle_or_safetensors_file_is_called_a_checkpoint(tmp_path, start):
    (tmp_path / "model").write_bytes(start + bytes(40))
    with pytest.raises(InputError, match="is a checkpoint"):
        Session(tmp_path / "model", "cpu")
