"""The arrays in an HDF5 file, read without following it into other files or past a size limit."""

from __future__ import annotations

import math
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

import h5py
import numpy as np

from rcnn_deploy.checkpoints.tensor_files import wrong_download
from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.spec import MAX_PARAMETERS

MAX_ENTRIES = 20_000
MAX_DEPTH = 16
MAX_CHUNK_BYTES = 2**29
_BEST_DEFLATE_RATIO = 1032
# In the order in which h5py applies them. Any other filter would make HDF5 load a plug-in.
_FILTERS = (h5py.h5z.FILTER_SHUFFLE, h5py.h5z.FILTER_DEFLATE, h5py.h5z.FILTER_FLETCHER32)
# h5py reports a damaged file with whichever of these fits the call that met the damage.
_DAMAGE = (OSError, KeyError, RuntimeError, ValueError, TypeError, OverflowError, zlib.error)


class ArrayFile:
    """`shapes` maps the path of every array in the file to its shape; `read` loads one."""

    def __init__(self, path: Path, file: h5py.File) -> None:
        self.path = path
        self._file = file
        self._values_read = 0
        with _reporting_damage(path):
            self.shapes: dict[str, tuple[int, ...]] = dict(self._list_arrays())

    def read(self, name: str) -> np.ndarray:
        """The array as float32."""
        self._values_read += math.prod(self.shapes[name])
        if self._values_read > MAX_PARAMETERS:
            raise InputError(f"{self.path} holds more than the limit of {MAX_PARAMETERS:,} values.")
        with _reporting_damage(self.path), np.errstate(all="ignore"):
            dataset = self._file[name]
            if dataset.dtype.kind != "f" or dataset.dtype.itemsize > 8:
                raise InputError(
                    f"{self.path}: {name} holds {dataset.dtype}, not floating-point weights. "
                    "Give the checkpoint that training saved."
                )
            self._check_storage(name, dataset)
            return np.asarray(dataset[()], np.float32)

    def saved_order(self) -> list[str]:
        """The arrays as Keras listed them, which is the order in which their layers run."""
        with _reporting_damage(self.path):
            prefix = "model_weights/" if "model_weights" in self._file else ""
            layers = dict.fromkeys(self._names(prefix, "layer_names"))
            return [
                path
                for layer in layers
                for weight in self._names(prefix + layer, "weight_names")
                if (path := f"{prefix}{layer}/{weight}") in self.shapes
            ]

    def _names(self, group: str, attribute: str) -> list[str]:
        names = self._file[f"/{group}"].attrs.get(attribute, ())[:MAX_ENTRIES]
        return [name.decode() if isinstance(name, bytes) else str(name) for name in names]

    def _list_arrays(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        # Walking the groups, unlike Keras's `weight_names` lists, can't overlook an array, and is
        # the same in every Keras version.
        groups, entries = [("", self._file["/"])], 0
        while groups:
            prefix, group = groups.pop()
            entries += len(group)
            if entries > MAX_ENTRIES or prefix.count("/") > MAX_DEPTH:
                raise InputError(
                    f"{self.path} has over {MAX_ENTRIES:,} entries or {MAX_DEPTH} levels, so it "
                    "is not a Mask R-CNN checkpoint."
                )
            for key in group:
                if not isinstance(group.get(key, getlink=True), h5py.HardLink):
                    raise self._elsewhere(prefix + key)
                entry = group[key]
                if isinstance(entry, h5py.Group):
                    groups.append((f"{prefix}{key}/", entry))
                elif isinstance(entry, h5py.Dataset):
                    # Before `shape`, for which HDF5 may open a virtual dataset's sources.
                    if entry.is_virtual or entry.external:
                        raise self._elsewhere(prefix + key)
                    yield prefix + key, entry.shape or ()

    def _elsewhere(self, name: str) -> InputError:
        return InputError(
            f"{self.path}: {name} is a link to data kept elsewhere, and links are not followed. "
            "Save the weights again with Keras's save_weights()."
        )

    def _check_storage(self, name: str, dataset: h5py.Dataset) -> None:
        # HDF5 hands back zeros for the parts of an array that were never written.
        if dataset.chunks is None:
            if dataset.id.get_storage_size() != dataset.nbytes:
                raise ValueError(f"{name} was not written in full")
            return
        layout = dataset.id.get_create_plist()
        filters = [layout.get_filter(index)[0] for index in range(layout.get_nfilters())]
        chunk_bytes = math.prod(dataset.chunks) * dataset.dtype.itemsize
        if filters != [known for known in _FILTERS if known in filters]:
            raise InputError(
                f"{self.path}: {name} is compressed with something other than gzip. "
                "Unpack the file with `h5repack -f NONE`."
            )
        if chunk_bytes > MAX_CHUNK_BYTES:
            raise ValueError(f"{name} has chunks over the limit of {MAX_CHUNK_BYTES:,} bytes")
        sides = zip(dataset.shape, dataset.chunks, strict=True)
        if dataset.id.get_num_chunks() != math.prod(-(-side // step) for side, step in sides):
            raise ValueError(f"{name} was not written in full")
        if h5py.h5z.FILTER_DEFLATE in filters:
            _check_inflation(name, dataset, chunk_bytes)


def _check_inflation(name: str, dataset: h5py.Dataset, chunk_bytes: int) -> None:
    """HDF5 inflates a chunk to whatever size its stream asks for, so try the long ones first."""
    chunks: list[h5py.h5d.StoreInfo] = []
    dataset.id.chunk_iter(chunks.append)
    for chunk in chunks:
        if chunk.size > 2 * chunk_bytes + 1024:
            raise ValueError(f"{name} has a chunk that is larger than it declares")
        if chunk.size * _BEST_DEFLATE_RATIO > MAX_CHUNK_BYTES and not chunk.filter_mask:
            stream = dataset.id.read_direct_chunk(chunk.chunk_offset)[1]
            if len(zlib.decompressobj().decompress(stream, chunk_bytes + 1)) > chunk_bytes:
                raise ValueError(f"{name} has a chunk that is larger than it declares")


@contextmanager
def open_arrays(path: Path) -> Iterator[ArrayFile]:
    try:
        with path.open("rb") as stream:
            start = stream.read(512)
    except OSError as error:
        raise InputError(f"Can't read {path}: {error.strerror}.") from None
    if not h5py.is_hdf5(path):
        raise InputError(f"{path} {wrong_download(start, 'an HDF5 file')}")
    with _reporting_damage(path):
        # Locks fail on network drives, and while a training run has the file open.
        file = h5py.File(path, "r", locking=False)
    with file:
        yield ArrayFile(path, file)


@contextmanager
def _reporting_damage(path: Path) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except _DAMAGE as error:
        state = "truncated" if "truncated" in str(error) else "damaged"
        raise InputError(
            f"{path} is {state}: {error!s:.200}. Copy or download it again, or use an earlier "
            "epoch's checkpoint."
        ) from None
