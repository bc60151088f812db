import json
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from rcnn_deploy import InputError
from rcnn_deploy.core.files.growing import GrowingFile
from rcnn_deploy.inference.outputs.records import CocoFile, CocoIds, open_records, record_names
from rcnn_deploy.inference.runs.inputs import Input
from tests.inference.toy_model import scene

PATHS = st.lists(st.sampled_from("abc"), min_size=1, max_size=4).map("/".join)


def match(listed, inputs):
    images = [{"id": id_, "file_name": name} for id_, name in enumerate(listed)]
    file = CocoFile(Path("truth.json"), {"images": images, "categories": []})
    return CocoIds.match(file, [Input(Path("/data", name), name, name) for name in inputs]).images


@given(st.lists(PATHS, min_size=1, max_size=6), PATHS)
def test_the_one_longest_shared_ending_names_the_image(listed, name):
    endings = [name[start:] for start in range(0, len(name), 2)]
    shared = [sum(map(other.endswith, endings)) for other in listed]
    if max(shared) and shared.count(max(shared)) == 1:
        assert match(listed, [name]) == {name: shared.index(max(shared))}
    else:
        with pytest.raises(InputError, match="images that could be"):
            match(listed, [name])


def test_thousands_of_images_can_share_a_name():
    names = [f"clip{number}/frame.jpg" for number in range(5000)]
    assert match(names, names) == {name: number for number, name in enumerate(names)}


def test_an_interrupt_within_a_picture_leaves_that_picture_out(predictor, tmp_path, monkeypatch):
    found, write = predictor(scene()), GrowingFile.overwrite

    def torn(file, offset, content):
        if file.path.name != "coco_results.json":  # the last to be written
            return write(file, offset, content)
        monkeypatch.undo()
        write(file, offset, content[:9])
        raise KeyboardInterrupt

    names = record_names(["jsonl", "coco"], None)
    with pytest.raises(KeyboardInterrupt), open_records(tmp_path, names) as add:
        add(found)
        monkeypatch.setattr(GrowingFile, "overwrite", torn)
        add(found)
    line, results, index = (json.loads((tmp_path / name).read_text()) for name in names)
    assert len(line["detections"]) == len(results) == len(index["images"]) == 1
