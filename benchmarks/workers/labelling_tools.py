"""Open written datasets with the labelling tools' own readers. Runs in their environment.

    python labelling_tools.py FOLDER

Under FOLDER, each NAME/coco and NAME/labelme is read. FOLDER/read.json gets, for each NAME and
tool, the class of every polygon, box or mask that the tool found.
"""

import json
import shutil
import sys
from collections.abc import Iterator
from pathlib import Path

from datumaro import AnnotationType, Dataset
from label_studio_sdk.converter.imports.coco import convert_coco_to_ls
from labelme._label_file import read_label_file


def labelme(folder: Path) -> Iterator[str]:
    for file in folder.glob("labelme/**/*.json"):
        yield from (shape["label"] for shape in read_label_file(str(file)).shapes)


def cvat(folder: Path) -> Iterator[str]:
    """The call that CVAT makes for an uploaded file. Unlike CVAT's fork, this needs folders."""
    upload = folder / "annotations" / "instances_default.json"
    upload.parent.mkdir()
    (folder / "images").mkdir()
    for file in folder.glob("coco/**/annotations.json"):
        dataset = Dataset.import_from(str(shutil.copy(file, upload)), "coco_instances")
        names = dataset.categories()[AnnotationType.label]
        for item in dataset:
            outlined = [shape for shape in item.annotations if shape.type != AnnotationType.bbox]
            yield from (names[shape.label].name for shape in outlined or item.annotations)


def label_studio(folder: Path) -> Iterator[str]:
    """As docs/labelling.md has it: without run lengths, and without the boxes of polygons."""
    for file in folder.glob("coco/**/annotations.json"):
        content = json.loads(file.read_text())
        objects = [o for o in content["annotations"] if isinstance(o["segmentation"], list)]
        for record in (record for record in objects if record["segmentation"]):
            del record["bbox"]
        plain, tasks = folder / "plain.json", folder / "tasks.json"
        plain.write_text(json.dumps(content | {"annotations": objects}))
        convert_coco_to_ls(str(plain), str(tasks))
        for task in json.loads(tasks.read_text()):
            yield from (r["value"][r["type"]][0] for r in task["annotations"][0]["result"])


if __name__ == "__main__":
    root = Path(sys.argv[1])
    read = {
        folder.name: {tool.__name__: sorted(tool(folder)) for tool in (labelme, cvat, label_studio)}
        for folder in sorted(root.iterdir())
    }
    (root / "read.json").write_text(json.dumps(read))
