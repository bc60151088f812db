"""The guard on every output: a command may replace only an earlier output of the same kind.

Files are told by their content, so the rule holds wherever they lie and whatever they are called.
"""

import json
import mmap
import os
import re
import zlib
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from PIL import Image

from rcnn_deploy.core.contract import METADATA_KEY
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.folders import mark_files, own_files

# The keys by which each report is recognised, in every version. A new report adds a row.
REPORT_KEYS = {
    "bench": {"machine", "generated_images", "rounds", "results"},
    "doctor": {"versions", "checks"},
    "evaluate": {"box_ap", "by_class", "score_threshold"},
    "export or verify, fp32": {"passed", "first_departure", "checks"},
    "export or verify, fp16 or int8": {"passed", "agreement"},
    "inspect DATA": {"instances", "has_masks", "by_class", "problems"},
    "inspect .h5": {"format", "backbone", "tensors", "training_only_tensors"},
    "inspect .keras": {"parameters", "spec"},
    "inspect .onnx": {"bytes", "outputs", "spec"},
    "tune": {"max_ap_loss", "chosen", "trials"},
}
_MOST_REPORT_BYTES = 100_000_000
# The width in pixels and the dots to an inch of `bench`'s chart and of `tune`'s plot.
_CHART_SIZES = {(1300, 130), (880, 110)}
_CHART_AXIS = b"median ms for each image"


def check_outputs(
    *,
    report: Path | None = None,
    model: Path | None = None,
    chart: Path | None = None,
    inputs: Iterable[Path | str | None] = (),
) -> None:
    """Raise unless each file can be written and is new, or is an earlier output of its kind.

    Call it before the work starts. None may be one of `inputs`, even if it is of the right kind.
    """
    kinds = (
        ("model", model, _is_model),
        ("report", report, _is_report),
        ("chart", chart, _is_chart),
    )
    sources = [source for source in inputs if source]
    taken: dict[str, str] = {}
    for kind, path, is_earlier in kinds:
        if path is None:
            continue
        if (other := taken.setdefault(os.path.realpath(path), kind)) != kind:
            raise InputError(f"The {other} and the {kind} are both {path}. Give each its own file.")
        check_file(path, kind, is_earlier, sources)
    if model is not None and model.suffix.lower() != ".onnx":
        raise InputError(f"The output's name must end in .onnx, as in -o {model.stem}.onnx.")


def check_file(
    path: Path, kind: str, is_earlier: Callable[[Path], bool], inputs: Iterable[Path | str] = ()
) -> None:
    """`check_outputs` for any other kind of file, which `is_earlier` recognises."""
    check_folder(path.parent)
    try:
        # Resolved, because making the folders of "new/../labels.json" would make it exist.
        real = Path(os.path.realpath(path))
        size = real.stat().st_size
    except FileNotFoundError:
        return
    except OSError as error:
        raise InputError(f"Can't write {path}: {error.strerror}. Choose another name.") from None
    if real.is_dir():
        raise InputError(f"{path} is a folder. Give the name of a file to write.")
    for source in inputs:
        with suppress(OSError):  # A missing input is reported by its reader.
            if real.samefile(source):
                raise InputError(f"{path} is also an input. Choose another name for the output.")
    with suppress(OSError, ValueError, RecursionError, zlib.error, Image.DecompressionBombError):
        # `mktemp` makes empty files to be written over, but an empty .txt is a YOLO label.
        if real.is_file() and (is_earlier(real) if size else real.suffix.lower() != ".txt"):
            return
    raise InputError(
        f"{path} exists and is not an earlier {kind} from rcnn-deploy, so it won't be replaced. "
        "Choose another name, or move it away."
    )


def check_folder(folder: Path) -> None:
    """Raise unless files can be written in `folder`, once it is made."""
    real = Path(os.path.realpath(folder))
    nearest = next(place for place in (real, *real.parents) if os.path.lexists(place))
    if not nearest.is_dir():
        raise InputError(f"Can't write in {folder}: {nearest} is a file, and this takes a folder.")
    if not os.access(nearest, os.W_OK | os.X_OK):
        raise InputError(f"Can't write in {folder}: you may not write to {nearest}.")


def claim_files(folder: Path, names: Sequence[str], kind: str) -> None:
    """For files that their content doesn't tell from the user's: guard them, and list them."""
    ours = own_files(folder)
    for name in names:
        check_file(folder / name, kind, lambda path: path.name in ours)
    mark_files(folder, names)


def _is_report(path: Path) -> bool:
    if path.stat().st_size > _MOST_REPORT_BYTES:
        return False
    report = json.loads(path.read_bytes())
    return isinstance(report, dict) and any(keys <= report.keys() for keys in REPORT_KEYS.values())


def _is_model(path: Path) -> bool:
    """By the protobuf form of our metadata entry, which comes after the weights."""
    entry = bytes([0x0A, len(METADATA_KEY), *METADATA_KEY.encode(), 0x12])
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return content[0] == 0x08 and content.rfind(entry) >= 0


def _is_chart(path: Path) -> bool:
    if path.suffix.lower() == ".png":
        with Image.open(path) as image:
            size = (image.width, round(image.info.get("dpi", [0])[0]))
            return size in _CHART_SIZES and "Matplotlib" in image.info.get("Software", "")
    with path.open("rb") as file:
        content = file.read(1_000_000)
    if page := re.match(rb"%PDF.*?\bstream\n(.*)", content, re.DOTALL):
        drawing = zlib.decompressobj().decompress(page[1], 1_000_000)
        content = b"".join(re.findall(rb"\(([^()]*)\)", drawing))  # Kerning splits the text.
    return _CHART_AXIS in content
