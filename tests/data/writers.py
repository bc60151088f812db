"""Write one small dataset in each format, following the tools' conventions."""

import csv
import json
import warnings
from dataclasses import dataclass
from xml.etree import ElementTree

import numpy as np
import yaml
from PIL import Image
from pycocotools import mask as coco_mask


@dataclass
class Photo:
    """objects: (class name, [(x, y), ...]) for outlines that don't overlap."""

    stem: str
    height: int
    width: int
    objects: list


TRIANGLE = [(4, 4), (24, 6), (10, 20)]
SQUARE = [(30, 10), (44, 10), (44, 26), (30, 26)]
PHOTOS = [
    Photo("a", 32, 48, [("cat", TRIANGLE), ("dog", SQUARE)]),
    Photo("b", 40, 48, [("dog", TRIANGLE)]),
]


def flat(points):
    return [value for point in points for value in point]


def bounds(points):
    xs, ys = zip(*points, strict=True)
    return min(xs), min(ys), max(xs), max(ys)


def decode(rle):
    with warnings.catch_warnings(action="ignore", category=DeprecationWarning):  # pycocotools' own
        return coco_mask.decode(rle) > 0


def pixels(points, height, width):
    return decode(coco_mask.frPyObjects([flat(points)], height, width)[0])


def mask_of(instance, sample):
    return decode(instance.rle(sample.height, sample.width))


def objects(dataset):
    """(class name, box) of every object."""
    return [(dataset.class_names[i.class_id], i.box) for s in dataset.samples for i in s.instances]


def noted(dataset, words):
    """The count of the problems whose text has `words`."""
    return sum(problem.count for problem in dataset.problems if words in problem.text)


def put(path, content):
    path.parent.mkdir(parents=True, exist_ok=True)
    text = content if isinstance(content, str) else json.dumps(content, ensure_ascii=False)
    path.write_text(text, encoding="utf-8")
    return path


def put_image(path, height=32, width=48, orientation=1):
    """The size is the stored one."""
    path.parent.mkdir(parents=True, exist_ok=True)
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.new("RGB", (width, height), "gray").save(path, exif=exif)
    return path


def put_mask(path, values, palette=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    image = Image.fromarray(values)
    if palette:
        image.putpalette([channel for i in range(256) for channel in (i, 255 - i, i * 7 % 256)])
    image.save(path)


def put_photos(folder, photos):
    for photo in photos:
        put_image(folder / f"{photo.stem}.jpg", photo.height, photo.width)


def class_names(photos):
    return sorted({name for photo in photos for name, _ in photo.objects})


def coco_document(photos, masks=True, rle=None):
    names = class_names(photos)
    document = {
        "images": [
            {"id": i, "file_name": f"{p.stem}.jpg", "height": p.height, "width": p.width}
            for i, p in enumerate(photos)
        ],
        "categories": [{"id": 3 * i, "name": name} for i, name in enumerate(names)],
        "annotations": [],
    }
    for image_id, photo in enumerate(photos):
        for name, points in photo.objects:
            x1, y1, x2, y2 = bounds(points)
            shape = rle(pixels(points, photo.height, photo.width)) if rle else [flat(points)]
            document["annotations"].append(
                {
                    "image_id": image_id,
                    "category_id": 3 * names.index(name),
                    "bbox": [x1, y1, x2 - x1, y2 - y1],
                    "segmentation": shape if masks else [],
                    "iscrowd": 0,
                }
            )
    return document


def rle_text(mask):
    rle = coco_mask.encode(np.asfortranarray(mask, np.uint8))
    return {"size": rle["size"], "counts": rle["counts"].decode()}


def rle_list(mask):
    changes = np.flatnonzero(np.diff(mask.ravel("F").astype(int), prepend=0))
    return {"size": mask.shape, "counts": np.diff([0, *changes, mask.size]).tolist()}


def coco(folder, photos, masks=True, rle=None):
    put_photos(folder / "images", photos)
    put(folder / "annotations" / "instances.json", coco_document(photos, masks, rle))


def coco_rle_text(folder, photos, masks=True):
    coco(folder, photos, masks, rle_text)


def coco_rle_list(folder, photos, masks=True):
    coco(folder, photos, masks, rle_list)


def _via_images(photos, masks):
    def shape(points):
        if masks:
            xs, ys = zip(*points, strict=True)
            return {"name": "polygon", "all_points_x": xs, "all_points_y": ys}
        x1, y1, x2, y2 = bounds(points)
        return {"name": "rect", "x": x1, "y": y1, "width": x2 - x1, "height": y2 - y1}

    return {
        f"{photo.stem}.jpg123": {
            "filename": f"{photo.stem}.jpg",
            "regions": [
                {"shape_attributes": shape(points), "region_attributes": {"kind": name}}
                for name, points in photo.objects
            ],
        }
        for photo in photos
    }


def via1(folder, photos, masks=True):
    put_photos(folder, photos)
    images = _via_images(photos, masks)
    for image in images.values():
        image["regions"] = dict(enumerate(image["regions"]))
    put(folder / "via_region_data.json", images)


def via2_project(folder, photos, masks=True):
    put_photos(folder, photos)
    project = {"_via_settings": {}, "_via_img_metadata": _via_images(photos, masks)}
    put(folder / "via_project.json", project)


def via_csv(folder, photos, masks=True):
    put_photos(folder, photos)
    with (folder / "via.csv").open("w", newline="", encoding="utf-8") as file:
        rows = csv.writer(file)
        rows.writerow(["filename", "file_size", "region_shape_attributes", "region_attributes"])
        for image in _via_images(photos, masks).values():
            for region in image["regions"] or [{"shape": {}, "attributes": {}}]:
                rows.writerow([image["filename"], 123, *map(json.dumps, region.values())])


def labelme(folder, photos, masks=True):
    put_photos(folder, photos)
    for photo in photos:
        shapes = [
            {"label": name, "points": points, "shape_type": "polygon", "group_id": None}
            if masks
            else {
                "label": name,
                "points": [bounds(points)[2:], bounds(points)[:2]],
                "shape_type": "rectangle",
            }
            for name, points in photo.objects
        ]
        size = {"imageHeight": photo.height, "imageWidth": photo.width}
        document = {"shapes": shapes, "imagePath": f"{photo.stem}.jpg", "imageData": None}
        put(folder / f"{photo.stem}.json", document | size)


def yolo(folder, photos, masks=True):
    put_photos(folder / "images", photos)
    names = class_names(photos)
    put(folder / "data.yaml", yaml.safe_dump({"names": names}, allow_unicode=True))
    for photo in photos:
        rows = []
        for name, points in photo.objects:
            x1, y1, x2, y2 = bounds(points)
            pairs = points if masks else [((x1 + x2) / 2, (y1 + y2) / 2), (x2 - x1, y2 - y1)]
            values = flat((x / photo.width, y / photo.height) for x, y in pairs)
            rows.append(" ".join(map(str, [names.index(name), *values])) + "\n")
        put(folder / "labels" / f"{photo.stem}.txt", "".join(rows))


def _painted(photo, values):
    canvas = np.zeros((photo.height, photo.width), np.uint8)
    for (_, points), value in zip(photo.objects, values, strict=False):
        canvas[pixels(points, photo.height, photo.width)] = value
    return canvas


def voc(folder, photos, masks=True):
    def add(parent, tag, **children):
        element = ElementTree.SubElement(parent, tag)
        for key, value in children.items():
            ElementTree.SubElement(element, key).text = str(value)
        return element

    put_photos(folder / "JPEGImages", photos)
    for photo in photos:
        root = ElementTree.Element("annotation")
        ElementTree.SubElement(root, "filename").text = f"{photo.stem}.jpg"
        add(root, "size", width=photo.width, height=photo.height)
        for name, points in photo.objects:
            x1, y1, x2, y2 = bounds(points)
            element = add(root, "object", name=name, difficult=0)
            add(element, "bndbox", xmin=x1 + 1, ymin=y1 + 1, xmax=x2, ymax=y2)
        put(folder / "Annotations" / f"{photo.stem}.xml", ElementTree.tostring(root, "unicode"))
        if masks:
            path = folder / "SegmentationObject" / f"{photo.stem}.png"
            put_mask(path, _painted(photo, range(1, 255)), palette=True)


def mask_pngs(folder, photos):
    put_photos(folder / "images", photos)
    names = class_names(photos)
    put(folder / "class_names.txt", "\n".join(["_background_", *names]))
    for photo in photos:
        classes = [names.index(name) + 1 for name, _ in photo.objects]
        put_mask(folder / "masks" / f"{photo.stem}.png", _painted(photo, range(1, 255)))
        put_mask(folder / "class_masks" / f"{photo.stem}.png", _painted(photo, classes), True)


BOX_WRITERS = [coco, via1, via2_project, via_csv, labelme, yolo, voc]
WRITERS = [*BOX_WRITERS, coco_rle_text, coco_rle_list, mask_pngs]
