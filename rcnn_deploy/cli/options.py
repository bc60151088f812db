"""What `--help` says of each option. Names, types and defaults are in the jobs' signatures."""

from __future__ import annotations

from collections.abc import Sequence
from inspect import Parameter
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

from typer import Argument, Option

Help = dict[str, tuple[str | None, str]]  # By keyword: the value's placeholder, and a sentence.

_SHARED: Help = {
    "checkpoint": (
        "CHECKPOINT",
        "A .keras from `train`; a Matterport, torchvision, Detectron2 or MMDetection file; or a "
        "ready model's name, such as coco.",
    ),
    "output": ("MODEL.onnx", "The ONNX file to write."),
    "config": (
        "FILE[:CLASS]|NAME",
        "What another framework's checkpoint was trained with. Matterport: your Python config "
        "(read, never run), a log with the output of config.display(), TOML, coco, pixellib or "
        "default. Detectron2: config.yaml, a pickled cfg, or a zoo config's name. MMDetection: "
        "a .py config (read, never run) or a packaged config's name, if the file holds none. "
        "torchvision: TOML with those of the model's arguments that you changed and the file "
        "doesn't hold.",
    ),
    "classes": ("a,b|FILE", "Such a checkpoint's class names, without the background."),
    "set": ("KEY=VALUE", "Change a setting; `inspect` lists them."),
    "device": ("auto|cpu|cuda|cuda:N|tensorrt", "Where the model runs."),
    "threads": ("N", "Cores to use."),
    "score_threshold": ("SCORE", "The least confidence to report; by default, the model's."),
    "tile": (
        "auto|off|PIXELS",
        "Run large pictures in overlapping tiles of this side. auto does as the model trained.",
    ),
    "channels": (
        "N|N,N,N",
        "The channel to use as grey, or three as red, green and blue: numbers from 1, or stored "
        "names. A model remembers those that it trained on.",
    ),
    "image_size": ("PIXELS", "The long side that photos are scaled to. Default: from the data."),
    "time_limit": ("MINUTES", "Fit the whole schedule into this time."),
    "json": ("FILE", "Also write the report as JSON."),
    "preset": ("tiny|resnet18|resnet50", "Fixed settings, in place of a plan from the data."),
    "backbone": (None, "The pretrained backbone, in place of the plan's choice."),
    "settings": ("FILE.toml", "Training and model settings."),
    "epochs": ("N", "Passes over the data."),
    "split": (None, "unseen leaves out the photos that the model trained on."),
    "class_map": ("DATA=MODEL,...", "Count a labelled class as one of the model's."),
    "boxes_only": (None, "Use the boxes and ignore any masks."),
    "skip_missing": (None, "Go on without images that are labelled but absent."),
    "class_attribute": ("NAME|none", "The attribute of VIA or of a map layer that is the class."),
    "data_format": (None, "The labels to read, where a folder holds several kinds."),
    "plain_boxes": (None, "For boxes among masks: fill them, or skip their images."),
    "label_frame": (
        None,
        "What the labels were drawn on: the upright image, the image before its EXIF "
        "rotation, or an image that was resized since.",
    ),
}
COMMANDS: dict[str, Help] = {
    "demo": {
        "out": ("DIR", "Default: demo, then demo-2 and so on."),
        "images": ("N", "How many to train on."),
    },
    "inspect": {
        "path": ("CHECKPOINT|MODEL.onnx|DATA...", "A model, or one or several datasets."),
        "out": ("DIR", "Draw the labels, and augmented batches, here."),
        "count": ("N", "How many of each to draw."),
    },
    "train": {
        "data": ("DATA...", "Datasets' folders or annotation files, in any mix of formats."),
        "out": ("RUN", "The folder for checkpoints and the log."),
        "val": ("DATA", "Default: the data's own split, or else a seeded one."),
        "from_": ("CHECKPOINT", "Fine-tune any checkpoint, or a ready model such as coco."),
        "seed": ("N", "Fixes the split, the weights and the order."),
        "teacher": ("MODEL", "Learn from this model's objects; the photos then need no labels."),
        "resume": (None, "Go on with the run in --out."),
    },
    "export": {
        "images": ("DIR", "Photos to check on; fp16 and int8 need them."),
        "target": (None, "What to make it fastest on. Default: this machine's device."),
        "precision": (None, "int8 is for CPUs, fp16 for CUDA."),
        "keep": ("a,b", "Report only these classes, with the scores that they had."),
        "fixed_shape": ("BxHxW", "Freeze the batch size, height and width."),
        "paste": (None, "Also output an instance map: each pixel's object."),
        "triton": ("DIR", "Also write a Triton model repository here."),
    },
    "verify": {
        "model": ("MODEL.onnx", "The ONNX file to check."),
        "images": ("DIR", "Photos to check on. Default: generated scenes."),
        "count": ("N", "How many of the photos to use, at most."),
    },
    "predict": {
        "model": ("MODEL.onnx", "A file from `export`."),
        "sources": ("SOURCE...", "Images, videos, folders, quoted globs, or camera:N."),
        "out": ("DIR", "Default: predictions, then predictions-2 and so on."),
        "save": (
            "KINDS",
            "What to write, from pictures,jsonl,coco,masks,csv,geojson,gpkg,labelme,yolo,dataset.",
        ),
        "keep": ("a,b", "Report only these classes."),
        "every": ("N", "Take every Nth frame of a video, camera or TIFF stack."),
        "pixel_size": ("SIZE", "For real sizes in the CSV, as in 0.65um. Default: the file's own."),
        "coco_ids": ("FILE", "Number the COCO results as this annotation file does."),
        "threads": ("N", "Cores to use; with --ray, for each worker."),
        "batch_size": ("N", "Images of one size to run together; 1 on a CPU, 8 on a GPU."),
        "max_frames": ("N", "Stop each video, camera or stack after this many frames."),
        "ray": ("ADDRESS", "Run on this Ray cluster: HOST:PORT or auto."),
    },
    "evaluate": {
        "model": ("MODEL", "An ONNX file, any checkpoint, or a ready model's name."),
        "data": ("DATA", "Labelled images; their validation split, if any."),
        "report": ("FILE.html", "Write a page that shows the errors and their causes."),
        "against": ("OLD", "A model to compare with. Each change is MODEL minus OLD."),
        "max_ap_loss": ("POINTS", "Exit with 1 if MODEL loses more AP than this against OLD."),
    },
    "convert": {
        "data": ("DATA...", "Datasets' folders or annotation files, in any mix of formats."),
        "out": ("OUT", "A new folder for the photos and their labels."),
        "to": (None, "The format to write."),
    },
    "serve": {
        "model": ("MODEL.onnx", "A file from `export`."),
        "host": ("ADDRESS", "Where to listen. 0.0.0.0 lets other machines in."),
        "port": ("N", "0 takes a free one."),
        "allow_host": (
            "NAME",
            "A name that clients reach it by, such as a proxy's; may be repeated.",
        ),
        "max_megabytes": ("N", "The largest request body."),
        "max_megapixels": ("N", "The largest picture."),
        "max_queue": ("N", "Requests held at once; further ones get 503."),
    },
    "bench": {
        "models": ("MODEL...", "ONNX files. Speeds are given relative to the first."),
        "images": ("DIR", "Photos to run on; otherwise generated images."),
        "batch": ("N,N...", "Batch sizes to compare, such as 1,4,8."),
        "threads": ("N,N...", "Thread counts to compare; by default, every core."),
        "rounds": ("N", "Timed runs of each model."),
        "warmup": ("N", "Untimed runs before those."),
        "profile": (None, "Show time by stage and operator, and the share of peak."),
        "chart": ("FILE", "Draw the results as .png, .svg or .pdf."),
    },
    "tune": {
        "data": ("PHOTOS", "Photos like those the model will see, with or without labels."),
        "max_ap_loss": (
            "POINTS",
            "The mask AP, out of 100, that speed may cost; boxes get twice it.",
        ),
        "keep": ("a,b", "Make a model of only these classes."),
        "precision": (None, "The number format to try. Default: int8 on a CPU, fp16 on CUDA."),
        "no_narrowing": (None, "Leave the network's layers and weights as they are."),
        "set": ("KEY=VALUE", "Hold a setting at this value; `inspect` lists them."),
        "time_limit": ("MINUTES", "For the search; the last checks come on top."),
    },
    "doctor": {},
}


def for_typer(command: str, keyword: Parameter) -> Parameter:
    """A job's keyword-only parameters and `output` are options, and the others are arguments."""
    metavar, sentence = (_SHARED | COMMANDS[command])[keyword.name]
    if keyword.name == "output":
        form = Option("--output", "-o", metavar=metavar, help=sentence)
    elif keyword.kind is Parameter.KEYWORD_ONLY:
        flag = "--" + keyword.name.strip("_").replace("_", "-")
        form = Option(flag, metavar=metavar, help=sentence)
    else:
        form = Argument(metavar=metavar, help=sentence)
    return keyword.replace(annotation=Annotated[_shell_type(keyword.annotation), form])


def _shell_type(kind: Any) -> Any:
    while get_origin(kind) in (Union, UnionType, Annotated):
        kind = get_args(kind)[0]
    return list[str] if get_origin(kind) is Sequence else kind
