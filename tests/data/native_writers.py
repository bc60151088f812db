"""Write one small dataset as CVAT, Label Studio, Supervisely and Kaggle store their own."""

import base64
import csv
import io
import zlib
from itertools import groupby
from urllib.parse import quote
from xml.etree import ElementTree

import numpy as np
from PIL import Image

from tests.data.writers import bounds, class_names, pixels, put, put_photos


def runs(values):
    """(value, length) of each run of a flat array."""
    return [(value, len(list(run))) for value, run in groupby(values.tolist())]


def window(mask):
    """The mask's extent, and its left and top."""
    rows, columns = np.nonzero(mask)
    left, top = int(columns.min()), int(rows.min())
    return mask[top : rows.max() + 1, left : columns.max() + 1], left, top


def cvat_mask(patch, left, top):
    lengths = [0] * int(patch[0, 0]) + [length for _, length in runs(patch.ravel())]
    height, width = patch.shape
    rle = ", ".join(map(str, lengths))
    return {"rle": rle, "left": left, "top": top, "width": width, "height": height}


def cvat(folder, photos, masks=True, painted=False):
    def add(parent, tag, attributes):
        return ElementTree.SubElement(parent, tag, {k: str(v) for k, v in attributes.items()})

    put_photos(folder / "images", photos)
    root = ElementTree.XML("<annotations><version>1.1</version><meta><job/></meta></annotations>")
    labels = add(root.find("meta/job"), "labels", {})
    for name in class_names(photos):
        add(add(labels, "label", {}), "name", {}).text = name
    for photo in photos:
        size = {"width": photo.width, "height": photo.height}
        image = add(root, "image", {"name": f"{photo.stem}.jpg"} | size)
        for name, points in photo.objects:
            if painted:
                tag, shape = "mask", cvat_mask(*window(pixels(points, photo.height, photo.width)))
            elif masks:
                tag, shape = "polygon", {"points": ";".join(f"{x},{y}" for x, y in points)}
            else:
                corners = zip(("xtl", "ytl", "xbr", "ybr"), bounds(points), strict=True)
                tag, shape = "box", dict(corners)
            add(image, tag, {"label": name, "occluded": 0} | shape)
    put(folder / "annotations.xml", ElementTree.tostring(root, "unicode"))


def cvat_masks(folder, photos):
    cvat(folder, photos, painted=True)


def brush(alpha):
    """Label Studio's bytes for uint8 [height, width], in repeating blocks alone."""
    bits = f"{alpha.size * 4:032b}{7:05b}" + f"{15:04b}" * 4
    for value, length in runs(np.repeat(alpha, 4)):
        bits += f"100{length - 1:016b}{value:08b}"
    return np.packbits([int(bit) for bit in bits]).tolist()


def _studio_values(photo, masks, painted=False):
    for name, points in photo.objects:
        shares = [(100 * x / photo.width, 100 * y / photo.height) for x, y in points]
        x1, y1, x2, y2 = bounds(shares)
        if painted:
            alpha = pixels(points, photo.height, photo.width) * np.uint8(255)
            yield {"format": "rle", "rle": brush(alpha), "brushlabels": [name]}
        elif masks:
            yield {"points": shares, "closed": True, "polygonlabels": [name]}
        else:
            box = {"x": x1, "y": y1, "width": x2 - x1, "height": y2 - y1, "rotation": 0}
            yield box | {"rectanglelabels": [name]}


def label_studio(folder, photos, masks=True, painted=False):
    put_photos(folder / "images", photos)
    tasks = []
    for photo in photos:
        size = {"original_width": photo.width, "original_height": photo.height}
        results = [
            size | {"id": f"r{index}", "to_name": "image", "value": value}
            for index, value in enumerate(_studio_values(photo, masks, painted))
        ]
        data = {"image": f"/data/local-files/?d=work/{quote(photo.stem)}.jpg"}
        tasks.append({"data": data, "annotations": [{"result": results, "was_cancelled": False}]})
    put(folder / "project-1.json", tasks)


def label_studio_brush(folder, photos):
    label_studio(folder, photos, painted=True)


def label_studio_min(folder, photos, masks=True):
    put_photos(folder / "images", photos)
    rows = []
    for number, photo in enumerate(photos, start=1):
        size = {"original_width": photo.width, "original_height": photo.height}
        row = {"image": f"/data/upload/1/0a1b2c3d-{quote(photo.stem.replace(' ', '_'))}.jpg"}
        row |= {"label": [value | size for value in _studio_values(photo, masks)]}
        rows.append(row | {"id": number, "annotator": 1, "annotation_id": number})
    put(folder / "project-1.json", rows)


def supervisely_bitmap(patch, left, top):
    image, file = Image.fromarray(patch.astype(np.uint8)), io.BytesIO()
    image.putpalette([0, 0, 0, 255, 255, 255])
    image.save(file, "PNG", transparency=0)
    data = base64.b64encode(zlib.compress(file.getvalue())).decode()
    return {"geometryType": "bitmap", "bitmap": {"data": data, "origin": [left, top]}}


def supervisely(folder, photos, masks=True, painted=False):
    put_photos(folder / "ds0" / "img", photos)
    classes = [{"title": name, "shape": "any"} for name in class_names(photos)]
    put(folder / "meta.json", {"classes": classes, "tags": []})
    for photo in photos:
        figures = []
        for name, points in photo.objects:
            x1, y1, x2, y2 = bounds(points)
            rings = {"exterior": points if masks else [(x1, y1), (x2 - 1, y2 - 1)], "interior": []}
            shape = {"geometryType": "polygon" if masks else "rectangle", "points": rings}
            if painted:
                shape = supervisely_bitmap(*window(pixels(points, photo.height, photo.width)))
            figures.append({"classTitle": name} | shape)
        document = {"size": {"height": photo.height, "width": photo.width}, "objects": figures}
        put(folder / "ds0" / "ann" / f"{photo.stem}.jpg.json", document)


def supervisely_bitmaps(folder, photos):
    supervisely(folder, photos, painted=True)


def encoded_pixels(mask, order="F"):
    words, start = [], 1
    for inside, length in runs(mask.ravel(order)):
        words += [start, length] if inside else []
        start += length
    return " ".join(map(str, words))


def kaggle(folder, photos, headings=("ImageId", "EncodedPixels", "ClassId"), order="F"):
    put_photos(folder / "train_images", photos)
    with (folder / "labels.csv").open("w", newline="", encoding="utf-8") as file:
        rows = csv.writer(file)
        rows.writerow(headings)
        for photo in photos:
            image = f"{photo.stem}.jpg" if order == "F" else photo.stem
            for name, points in photo.objects:
                mask = pixels(points, photo.height, photo.width)
                rows.writerow([image, encoded_pixels(mask, order), name])
            if not photo.objects:
                rows.writerow([image, "", ""])


def sartorius(folder, photos):
    kaggle(folder, photos, ("id", "annotation", "cell_type"), "C")


def qupath(folder, photos):
    put_photos(folder, photos)
    for photo in photos:
        features = [
            {
                "type": "Feature",
                "geometry": {"type": "Polygon", "coordinates": [[*points, points[0]]]},
                "properties": {"objectType": "annotation", "classification": {"name": name}},
            }
            for name, points in photo.objects
        ]
        put(folder / f"{photo.stem}.json", {"type": "FeatureCollection", "features": features})


BOX_WRITERS = [cvat, label_studio, label_studio_min, supervisely]
WRITERS = [*BOX_WRITERS, cvat_masks, label_studio_brush, supervisely_bitmaps, kaggle, sartorius]
WRITERS += [qupath]
