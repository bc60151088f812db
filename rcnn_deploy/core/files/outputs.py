"""The guard on every output: only a file that is byte for byte as we wrote it is replaced.

A job checks each output's path before it starts work. The next write to that path through
`atomic_path` is then entered in the folder's ledger, and treats a file that is in its way so:

- One that the ledger has, with these bytes, is replaced.
- One that has been edited since moves to `earlier-N`. So does one that the ledger lacks but that
  resembles ours, as a copy or an older release's output does.
- Any other is the user's, and the check has refused it.
"""

import mmap
import os
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path

from rcnn_deploy.core.contract import METADATA_KEY
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.atomic import guard_next_write
from rcnn_deploy.core.files.folders import mark_files, own_files
from rcnn_deploy.core.files.ledger import Ledger, file_digest, set_aside
from rcnn_deploy.core.progress import warn

# A match only decides that an unrecorded file moves aside instead of stopping the command.
_RESEMBLANCES = {
    "model": re.escape(METADATA_KEY.encode() + b"\x12"),  # our metadata's entry in the protobuf
    "chart": rb"Matplotlib",  # which signs its PNG, SVG and PDF files
    # The layout of `write_json`, unless it holds labels.
    "report": rb'(?s)\A\{(?!.*\n  "(?:annotations|shapes)": \[)\n  ".*\n\}\n\Z',
}


def check_outputs(
    *,
    report: Path | None = None,
    model: Path | None = None,
    chart: Path | None = None,
    inputs: Iterable[Path | str | None] = (),
) -> None:
    """Raise unless each file can be written and is new, or is an earlier output of its kind.

    Call it before the work starts. An output that is also among `inputs` is always refused.
    """
    sources = [source for source in inputs if source]
    taken: dict[str, str] = {}
    for kind, path in {"model": model, "report": report, "chart": chart}.items():
        if path is None:
            continue
        if (other := taken.setdefault(os.path.realpath(path), kind)) != kind:
            raise InputError(f"The {other} and the {kind} are both {path}. Give each its own file.")
        check_file(path, kind, partial(_holds, _RESEMBLANCES[kind]), sources)
    if model is not None and model.suffix.lower() != ".onnx":
        raise InputError(f"The output's name must end in .onnx, as in -o {model.stem}.onnx.")


def check_file(
    path: Path, kind: str, resembles: Callable[[Path], bool], inputs: Iterable[Path | str] = ()
) -> None:
    """`check_outputs` for any other kind of file.

    `resembles` says whether a file that the ledger lacks may be of this kind, and so move aside.
    """
    _guard(path, kind, resembles, inputs, Ledger(Path(os.path.realpath(path.parent))))


def claim_files(folder: Path, names: Sequence[str], kind: str) -> None:
    """`check_file` for files that could pass for the user's data. Searches leave them out."""
    ours, ledger = own_files(folder), Ledger(Path(os.path.realpath(folder)))
    for name in names:
        _guard(folder / name, kind, lambda path: path.name in ours, (), ledger)
    mark_files(folder, names)


def check_free(
    path: Path, kind: str, is_earlier: Callable[[Path], bool], inputs: Iterable[Path | str]
) -> None:
    """Raise unless `path` can be written, is no input, and is new, empty or `is_earlier`."""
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
    with suppress(OSError):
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


def _guard(
    path: Path,
    kind: str,
    resembles: Callable[[Path], bool],
    inputs: Iterable[Path | str],
    ledger: Ledger,
) -> None:
    is_recorded = bool(ledger.digests(path.name, kind))
    check_free(path, kind, lambda real: is_recorded or resembles(real), inputs)
    guard_next_write(path, partial(_put_in_place, kind, ledger))


def _put_in_place(kind: str, ledger: Ledger, new: Path, path: Path) -> None:
    """The old file is judged now and not at the check, since it may be edited during a long job."""
    has_content = path.is_file() and not path.is_symlink() and path.stat().st_size > 0
    known, aside = ledger.digests(path.name, kind), None
    digest = file_digest(new)
    if has_content and file_digest(path) not in {digest, *known}:
        aside = set_aside(path)
    ledger.add(path.name, kind, digest)
    new.replace(path)
    if aside:
        reason = "had been changed" if known else "was not on record as rcnn-deploy's"
        warn(f"The earlier {path} {reason}, so it is kept as {aside}.")


def _holds(pattern: bytes, path: Path) -> bool:
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        return re.search(pattern, content) is not None
