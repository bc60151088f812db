"""Files that decoders disagree on, and models that give back the pixels that they were given."""

import numpy as np
import onnx
from PIL import Image, ImageCms, PngImagePlugin

from rcnn_deploy import load_image
from rcnn_deploy.core.contract import ModelInfo
from rcnn_deploy.core.spec import ModelSpec
from tests.inference.photos import photo

_HEIGHT, _WIDTH = 18, 26


def _saved(model, path, **settings):
    onnx.helper.set_model_props(model, ModelInfo(spec=ModelSpec(**settings)).to_metadata())
    onnx.save(model, path)
    return path


def write_echo_model(path, **settings):
    """Its "boxes" are the image's samples, four at a time."""
    rows = _HEIGHT * _WIDTH * 3 // 4
    model = onnx.parser.parse_model(f"""
    <ir_version: 8, opset_import: ["": 17]>
    echo (uint8[1,height,width,3] images) => (
        float[1,{rows},4] boxes, float[1,{rows}] scores, int32[1,{rows}] class_ids,
        int32[1] num_detections
    ) <int64[3] by_four = {{1, {rows}, 4}}, int32[1] count = {{{rows}}}> {{
        samples = Cast<to=1>(images)
        boxes = Reshape(samples, by_four)
        scores = ReduceMax<axes=[2], keepdims=0>(boxes)
        zeros = Sub(scores, scores)
        class_ids = Cast<to=6>(zeros)
        num_detections = Identity(count)
    }}""")
    return _saved(model, path, class_names=("sample",), masks=False, score_threshold=0, **settings)


def assert_same_pixels(report, path):
    """report: what an example gave for the echo model and this file."""
    samples = [row["xyxy"] for row in report["detections"]]
    seen = np.reshape(samples, (report["height"], report["width"], 3))
    np.testing.assert_array_equal(seen, load_image(path))


def _turned(orientation):
    exif = Image.Exif()
    exif[0x0112] = orientation
    return {"exif": exif}


def _profile():
    """sRGB's with red and blue swapped, so that nobody can apply it unnoticed."""
    content = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    swapped = content.replace(b"rXYZ", b"____").replace(b"bXYZ", b"rXYZ")
    return {"icc_profile": swapped.replace(b"____", b"bXYZ")}


def _linear():
    chunks = PngImagePlugin.PngInfo()
    chunks.add(b"gAMA", (100_000).to_bytes(4))
    return {"pnginfo": chunks}


# Each file's mode, and how it is saved.
FILES = {
    **{f"turned-{turn}.jpg": ("RGB", _turned(turn)) for turn in range(1, 9)},
    "turned.png": ("RGB", _turned(6)),
    "profile.jpg": ("RGB", _profile()),
    "profile.png": ("RGB", _profile()),
    "gamma.png": ("RGB", _linear()),
    "progressive.jpg": ("RGB", {"progressive": True, "subsampling": 0}),
    "grey.jpg": ("L", {}),
    "alpha.png": ("RGBA", {}),
    "grey-alpha.png": ("LA", {}),
    "palette.png": ("P", {"transparency": 3}),
    "png-named.jpg": ("RGB", {"format": "PNG"}),
}


def write_file(folder, name):
    mode, options = FILES[name]
    image = Image.fromarray(photo(0, _HEIGHT, _WIDTH))
    image = image.quantize(16) if mode == "P" else image.convert(mode)
    if "A" in mode:
        opacity = np.arange(_HEIGHT * _WIDTH).astype(np.uint8).reshape(_HEIGHT, _WIDTH)
        image.putalpha(Image.fromarray(opacity))
    image.save(folder / name, **options)
    return folder / name


def write_map_model(path, class_names=("a", "b", "c"), threshold=0.5):
    """It always finds three objects, and its instance map is the image's red channel."""
    model = onnx.parser.parse_model("""
    <ir_version: 8, opset_import: ["": 17]>
    map (uint8[1,height,width,3] images) => (
        float[1,3,4] boxes, float[1,3] scores, int32[1,3] class_ids, int32[1] num_detections,
        int32[1,height,width] instances
    ) <int64 red = {0}> {
        boxes = Constant<value = float[1,3,4] {0, 0, 1, 1, 0, 0, 2, 2, 0, 0, 3, 3}>()
        scores = Constant<value = float[1,3] {0.9, 0.8, 0.7}>()
        class_ids = Constant<value = int32[1,3] {2, 0, 1}>()
        num_detections = Constant<value = int32[1] {3}>()
        samples = Cast<to=6>(images)
        instances = Gather<axis=3>(samples, red)
    }""")
    return _saved(model, path, class_names=class_names, max_detections=3, score_threshold=threshold)


def write_map(path, numbers):
    Image.fromarray(np.uint8(numbers)).save(path)
    return path
