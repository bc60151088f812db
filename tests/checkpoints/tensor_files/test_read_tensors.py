import argparse
import gzip
import json
import pickle
import sys
import tracemalloc
import zipfile
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from safetensors.numpy import save_file

from rcnn_deploy.checkpoints import tensor_files
from rcnn_deploy.checkpoints.tensor_files import arrays, is_tensor_file, read_tensors
from rcnn_deploy.core import pickles
from rcnn_deploy.core.errors import InputError
from tests.checkpoints.torch_writer import (
    Made,
    Storage,
    parameter,
    save,
    save_zoo_pickle,
    state_dict,
    tensor,
    view,
)

WEIGHTS = {
    "backbone.conv.weight": np.arange(-12, 12, dtype=np.float32).reshape(2, 3, 2, 2) / 4,
    "backbone.norm.num_batches_tracked": np.array(7),
    "rpn.bias": np.array([0.5, -3], np.float32),
    "rpn.none": np.zeros((0, 4), np.float32),
}
WRITERS = {
    "zip": lambda path: save(state_dict(WEIGHTS), path),
    "zip, protocol 5": lambda path: save(state_dict(WEIGHTS), path, protocol=5),
    "deflated": lambda path: save(state_dict(WEIGHTS), path, compression=zipfile.ZIP_DEFLATED),
    "legacy": lambda path: save(state_dict(WEIGHTS), path, legacy=True),
    "safetensors": lambda path: save_file(WEIGHTS, path),
    **{f"pickle {n}": lambda path, n=n: save_zoo_pickle(WEIGHTS, path, n) for n in range(6)},
}
either = pytest.mark.parametrize("legacy", [False, True])


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.pth"


def assert_holds(path, expected=WEIGHTS):
    found = read_tensors(path)
    assert found.tensors.keys() == expected.keys()
    for key, values in expected.items():
        np.testing.assert_array_equal(found.tensors[key], values, strict=True)
        assert found.tensors[key].flags.c_contiguous
    return found


def assert_refused(path, words):
    with pytest.raises(InputError, match=words) as caught:
        read_tensors(path)
    assert str(path) in str(caught.value)


@pytest.mark.parametrize("kind", WRITERS)
def test_every_serialisation_is_read_whatever_its_name(tmp_path, kind):
    WRITERS[kind](tmp_path / "weights")
    assert is_tensor_file(tmp_path / "weights")
    assert_holds(tmp_path / "weights")
    assert "torch" not in sys.modules


def test_other_checkpoints_are_left_to_their_readers(tmp_path):
    with zipfile.ZipFile(tmp_path / "best.keras", "w") as archive:
        archive.writestr("metadata.json", "{}")
    (tmp_path / "model.h5").write_bytes(b"\x89HDF\r\n\x1a\n" + bytes(100))
    assert not any(is_tensor_file(tmp_path / name) for name in ("best.keras", "model.h5", "none"))


@either
def test_views_of_one_storage(path, legacy):
    base = np.arange(30, dtype=np.float32)
    shared = Storage(base)
    state = {
        "a.transposed": view(shared, 0, (6, 5), (1, 6)),
        "a.sliced": view(shared, 7, (2, 3), (12, 2)),
        "a.expanded": view(shared, 29, (2, 2), (0, 0)),
        "a.parameter": parameter(base[:3]),
    }
    values = base.reshape(5, 6).T, base.reshape(5, 6)[1:4:2, 1::2], base[[[29] * 2] * 2], base[:3]
    assert_holds(save(state, path, legacy=legacy), dict(zip(state, values, strict=True)))


@pytest.mark.parametrize("where", [(1, (4,), (1,)), (0, (2,), (4,)), (3, (2,), (-1,))])
def test_a_view_stays_inside_its_storage(path, where):
    assert_refused(save({"a.b": view(Storage(np.ones(4)), *where)}, path), "damaged")


@either
def test_every_float_becomes_float32(path, legacy):
    values = np.array([1, -2.5, 0.15625], np.float32)
    bits = np.array([0x3F80, 0xC020, 0x3E20], np.uint16)
    state = {"a.half": values.astype("f2"), "a.double": values.astype("f8"), "a.brain": bits}
    assert_holds(save(state_dict(state), path, legacy=legacy), dict.fromkeys(state, values))


def test_bfloat16_safetensors(path):
    header = json.dumps({"module.a.b": {"dtype": "BF16", "shape": [2], "data_offsets": [0, 4]}})
    path.write_bytes(len(header).to_bytes(8, "little") + header.encode() + b"\x80\x3f\x20\xc0")
    assert_holds(path, {"a.b": np.array([1, -2.5], np.float32)})


def test_a_python_2_pickle_of_a_fortran_array(path):
    values = np.array([[1, -2, 3], [4, 5, -6]], np.float32)
    path.write_bytes(
        b"\x80\x02}U\x03a.bcnumpy.core.multiarray\n_reconstruct\ncnumpy\nndarray\nK\x00\x85U\x01b"
        b"\x87R(K\x01K\x02K\x03\x86cnumpy\ndtype\nU\x02f4K\x00K\x01\x87R(K\x03U\x01<NNN"
        b"J\xff\xff\xff\xffJ\xff\xff\xff\xffK\x00tb\x88U\x18" + values.tobytes("F") + b"tbs."
    )
    assert_holds(path, {"a.b": values})


@either
@pytest.mark.parametrize("place", ["model", "state_dict", "model_state_dict", "mine"])
def test_a_training_checkpoint(path, legacy, place):
    moments = {n: {"exp_avg": tensor(np.ones(3)), "step": tensor(1.0)} for n in range(9)}
    content = {
        "optimizer": {"state": moments, "param_groups": [{"lr": 0.1, "params": [0, 1]}]},
        place: state_dict(WEIGHTS),
        "lr_scheduler": {"milestones": Counter([16, 22])},
        "schedule": Made("my_project.Warmup", state={"steps": {1, 2}}),
        "args": argparse.Namespace(data=Path("photos"), best=np.float64(0.4)),
        "loss": tensor(0.25),
    }
    found = assert_holds(save(content, path, legacy=legacy))
    assert (found.place, found.passed_over) == (place, ())


@pytest.mark.parametrize("prefix", ["module.", "_orig_mod.", "module._orig_mod.", "model.module."])
def test_wrappers_prefixes_go(path, prefix):
    assert_holds(save({"trainer": {"model": state_dict(WEIGHTS, prefix)}}, path))


def test_of_two_state_dicts_the_usual_one_is_taken_or_neither(path):
    average = state_dict({key: values + 1 for key, values in WEIGHTS.items()})
    found = assert_holds(save({"model_ema": average, "model": state_dict(WEIGHTS)}, path))
    assert found.passed_over == ("model_ema",)
    save({"teacher": average, "student": state_dict(WEIGHTS)}, path)
    assert_refused(path, "several state dicts: teacher, student")


@either
def test_nothing_is_imported_or_called(path, tmp_path, monkeypatch, legacy):
    mark = tmp_path / "mark"
    (tmp_path / "my_schedule.py").write_text(f"open({str(mark)!r}, 'w')")
    monkeypatch.syspath_prepend(tmp_path)
    others = [Made("my_schedule.Cosine"), Made("io.open", (str(mark), "w"))]
    assert_holds(save({"model": state_dict(WEIGHTS), "others": others}, path, legacy=legacy))
    save({"model": state_dict(WEIGHTS), "x": Made("os.mkdir", (str(mark),))}, path, legacy=legacy)
    assert_refused(path, r"names \w+\.mkdir")
    assert not mark.exists()


@pytest.mark.parametrize(
    ("odd", "words"),
    [
        (Made("torch._utils._rebuild_qtensor"), "_rebuild_qtensor"),
        (Made("mine.Packed"), "mine.Packed as rpn.odd"),
        (view(Storage(np.ones(1), "ComplexFloat"), 0, (1,), (1,)), "ComplexFloatStorage"),
        (np.array([None]), "type O"),
    ],
)
def test_nothing_in_the_state_dict_is_dropped_unseen(path, odd, words):
    assert_refused(save(state_dict(WEIGHTS) | {"rpn.odd": odd}, path), words)


def test_torchscript_and_other_archives(path):
    with zipfile.ZipFile(save(state_dict(WEIGHTS), path), "a") as archive:
        archive.writestr("archive/constants.pkl", b"")
    assert_refused(path, "TorchScript")
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("run/model.pth", b"")
    assert_refused(path, "unpack it")


@pytest.mark.parametrize(
    ("content", "words"),
    [
        (b"", "is empty"),
        (b"version https://git-lfs.github.com/spec/v1\noid sha256:12\n", "Git LFS pointer"),
        (b"\xef\xbb\xbf\n<!DOCTYPE html><html>", "web page"),
        (gzip.compress(b"weights", mtime=0), "is an archive"),
        (b"MODEL:\n  MASK_ON: true\n", "not a file of torch.save"),
        (pickle.dumps({"epoch": 3}), "no state dict"),
    ],
)
def test_what_is_not_weights_is_named(path, content, words):
    path.write_bytes(content)
    assert_refused(path, words)


def test_a_missing_file_and_a_folder(path):
    assert_refused(path, "No such file")
    assert_refused(path.parent, "not a file")


@pytest.mark.parametrize("kind", ["zip", "legacy", "safetensors", "pickle 2"])
def test_a_file_cut_anywhere_is_refused(path, kind):
    WRITERS[kind](path)
    whole = path.read_bytes()
    for end in range(len(whole) - 1, 12, -13):
        path.write_bytes(whole[:end])
        assert_refused(path, "cut short")


def test_a_changed_weight_fails_the_archives_checksum(path):
    whole = save(state_dict(WEIGHTS), path).read_bytes()
    path.write_bytes(whole.replace(WEIGHTS["rpn.bias"].tobytes(), bytes(8)))
    assert_refused(path, "damaged")


@settings(max_examples=300)
@given(st.sampled_from(sorted(WRITERS)), st.randoms(use_true_random=False))
def test_damage_raises_nothing_but_an_input_error(tmp_path_factory, kind, rng):
    path = tmp_path_factory.getbasetemp() / "damaged.pth"
    WRITERS[kind](path)
    content = bytearray(path.read_bytes())
    for _ in range(rng.randint(1, 3)):
        content[rng.randrange(len(content))] = rng.randrange(256)
    path.write_bytes(content)
    with suppress(InputError):
        assert all(isinstance(each, np.ndarray) for each in read_tensors(path).tensors.values())


@pytest.mark.parametrize(
    "write",
    [
        lambda path: save({"a.b": view(Storage(np.ones(1)), 0, (9999, 9999), (0, 0))}, path),
        lambda path: save({"a.b": tensor(np.zeros(10**6))}, path, compression=zipfile.ZIP_DEFLATED),
        lambda path: path.write_bytes(b"\x80\x04\x8e" + (2**33).to_bytes(8, "little")),
        lambda path: path.write_bytes(b"\x80\x02Nr\xff\xff\xff\x7f."),
        # A key of 2⁶⁰ nested tuples, and a list that holds itself.
        lambda path: path.write_bytes(b"\x80\x02})" + b"q\x00h\x00\x86" * 60 + b"Ns."),
        lambda path: path.write_bytes(b"\x80\x02]q\x00h\x00a."),
    ],
)
def test_a_small_file_takes_little_memory(path, write):
    write(path)
    tracemalloc.start()
    try:
        assert_refused(path, "many times its own size|damaged|no state dict")
        assert tracemalloc.get_traced_memory()[1] < 2**20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("module", "limit"),
    [(tensor_files, "MAX_FILE_BYTES"), (arrays, "MAX_PARAMETERS"), (pickles, "MAX_OPCODES")],
)
def test_limits(path, monkeypatch, module, limit):
    monkeypatch.setattr(module, limit, 20)
    assert_refused(save(state_dict(WEIGHTS), path), "limit of 20")
