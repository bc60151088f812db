import json
from pathlib import Path

import psutil

from rcnn_deploy.core.files.growing import GrowingFile
from rcnn_deploy.data.dataset import Instance
from rcnn_deploy.data.formats.coco import writer as coco_writer
from rcnn_deploy.data.formats.target import Target
from tests.data.samples import sample_of


def write(folder, photos):
    with coco_writer.write(Target(folder, ("cell",), False), "") as add:
        for number in range(photos):
            objects = (Instance(0, (1, 2, 3, 4)),) * (number % 3)
            add(sample_of(Path("a.png"), 9, 9, objects), f"{number}.png")
    return folder / "annotations.json"


def test_after_any_write_each_listed_photo_has_all_of_its_objects(tmp_path, monkeypatch):
    overwrite, seen = GrowingFile.overwrite, set()

    def overwrite_and_read(file, offset, content):
        overwrite(file, offset, content)
        document = json.loads(file.path.read_bytes())
        owners = [record["image_id"] for record in document["annotations"]]
        counts = [owners.count(image["id"]) for image in document["images"]]
        assert counts == [number % 3 for number in range(len(counts))]
        seen.add(len(counts))

    monkeypatch.setattr(GrowingFile, "overwrite", overwrite_and_read)
    assert "  " not in write(tmp_path, 200).read_text()
    assert seen == set(range(201))


def test_the_bytes_written_are_in_proportion_to_the_dataset(tmp_path):
    before = psutil.Process().io_counters().write_chars
    size = write(tmp_path, 5000).stat().st_size
    assert size < psutil.Process().io_counters().write_chars - before < 6 * size
