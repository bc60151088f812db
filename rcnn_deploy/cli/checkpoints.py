"""Opening a checkpoint named on the command line: one of ours, or a Matterport `.h5`."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from rcnn_deploy.cli.console import say, show_table, warn
from rcnn_deploy.cli.tensorflow_start import start_tensorflow
from rcnn_deploy.core.errors import InputError, require_extra

if TYPE_CHECKING:
    from rcnn_deploy.checkpoints.matterport import ImportedCheckpoint
    from rcnn_deploy.network.model import MaskRCNN

H5_SUFFIXES = (".h5", ".hdf5")


def load_network(
    path: Path, config: str | None, classes: str | None, overrides: Sequence[str] | None = ()
) -> MaskRCNN:
    """Read `path`, apply `--set`, and print the settings of an imported checkpoint."""
    require_extra("train", "Reading a checkpoint", "tensorflow", "h5py")
    if not path.is_file():
        raise InputError(f"There is no checkpoint file at {path}. Give a .keras or an .h5 file.")
    if path.suffix.lower() in H5_SUFFIXES:
        imported = import_h5(path, config, classes)
        spec = imported.spec.with_overrides(overrides or ())
        start_tensorflow()
        from rcnn_deploy.network.model import MaskRCNN

        network = MaskRCNN.from_arrays(spec, imported.weights)
    elif path.suffix != ".keras":
        raise InputError(f"{path} is not a checkpoint. Give a .keras or an .h5 file.")
    elif config or classes:
        raise InputError(
            f"--config and --classes are for an .h5; {path} holds its own. To change a setting "
            "or rename the classes, use --set, as in --set class_names=cat,dog."
        )
    else:
        start_tensorflow()
        from rcnn_deploy.network.checkpoint import load_checkpoint

        network = load_checkpoint(path)
        network = network.with_spec(network.spec.with_overrides(overrides or ()))
    if overrides:
        say("Changed by --set: " + ", ".join(overrides))
    return network


def import_h5(path: Path, config: str | None, classes: str | None) -> ImportedCheckpoint:
    from rcnn_deploy.checkpoints.matterport import read_matterport

    imported = read_matterport(path, config, classes)
    rows = [(setting.name, setting.value, setting.origin) for setting in imported.settings]
    show_table(f"Settings of {path.name}", ("Setting", "Value", "From"), rows)
    for note in imported.notes:
        warn(note)
    return imported
