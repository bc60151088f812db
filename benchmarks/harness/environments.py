"""Where things are: the test data, and a Python environment for each peer, made on demand."""

from __future__ import annotations

import argparse
import os
import shutil
import subprocess
import sys
from collections.abc import Callable
from pathlib import Path

from rcnn_deploy.core.errors import InputError, RcnnDeployError, SetupError
from rcnn_deploy.core.reports import err

HERE = Path(__file__).resolve().parents[1]  # benchmarks/
ROOT = HERE.parent
SHARED = Path(os.environ.get("RCNN_DEPLOY_TEST_DATA", ROOT.parent / "shared")).resolve()
PEERS = ("matterport", "torch", "openvino", "detectron2", "mmdet3", "mmdet2", "labelling")
# The peers that come from conda-forge, and what each then needs from PyPI.
_FROM_CONDA = {"detectron2": [], "mmdet3": [], "mmdet2": ["mmdet==2.28.2"]}


def named_path(text: str) -> tuple[str, Path]:
    """Read an option of the form NAME=PATH."""
    name, equals, path = text.partition("=")
    if not (name and equals and Path(path).expanduser().exists()):
        raise argparse.ArgumentTypeError(f"expected NAME=PATH with a path that exists, not {text}")
    return name, Path(path).expanduser().absolute()


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected 1 or more, not {text}")
    return int(text)


def add_environment_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--env",
        type=named_path,
        action="append",
        default=[],
        metavar="PEER=FOLDER",
        help=f"use an existing virtual environment for one of: {', '.join(PEERS)}",
    )


def python_for(peer: str, given: dict[str, Path]) -> Path:
    """The interpreter of `peer`'s environment, installed from its pinned list if need be."""
    if unknown := given.keys() - set(PEERS):
        raise InputError(f"--env takes {', '.join(PEERS)}, not {min(unknown)}.")
    folder = given.get(peer, HERE / ".envs" / peer)
    python = folder / "bin" / "python"
    if peer in given:
        if not python.exists():
            raise InputError(f"{folder} is not a virtual environment: it has no bin/python.")
        return python
    pins = HERE / "requirements" / f"{peer}.txt"
    installed = folder / "installed.txt"
    if installed.exists() and installed.read_text() == pins.read_text():
        return python
    (_install_from_conda if peer in _FROM_CONDA else _install_with_pip)(peer, folder, pins)
    shutil.copy(pins, installed)
    return python


def _install_from_conda(peer: str, folder: Path, pins: Path) -> None:
    if not shutil.which("micromamba"):
        raise SetupError(
            f"{peer} comes from conda-forge. Install micromamba, or give --env {peer}=."
        )
    command = ["micromamba", "create", "--yes", "--override-channels", "-c", "conda-forge"]
    run_step(f"Installing {pins.name}", *command, "-p", folder, "-f", pins)
    for package in _FROM_CONDA[peer]:
        pip = [folder / "bin" / "python", "-m", "pip", "install", "--no-deps"]
        run_step(f"Installing {package}", *pip, package)


def _install_with_pip(peer: str, folder: Path, pins: Path) -> None:
    python = folder / "bin" / "python"
    base = sys.executable if sys.version_info[:2] == (3, 11) else shutil.which("python3.11")
    if base is None:
        raise SetupError(
            f"The peers are pinned for Python 3.11. Install it, or give --env {peer}=."
        )
    run_step(f"Making an environment for {peer}", base, "-m", "venv", "--clear", folder)
    run_step(f"Installing {pins.name}", python, "-m", "pip", "install", "--no-deps", "-r", pins)


def run_step(title: str, *command: object) -> None:
    """Run an untimed command from the repository's root, showing its output only if it fails."""
    err.print(f"{title}…")
    done = subprocess.run(
        [str(word) for word in command], cwd=ROOT, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    if done.returncode:
        raise SetupError(f"{title} failed:\n{last_lines(done.stdout)}")


def last_lines(output: bytes) -> str:
    return "\n".join(output.decode(errors="replace").splitlines()[-15:])


def run_script(main: Callable[[], None]) -> None:
    """Exit as `rcnn-deploy` does: 1 for a failed check, 2 for bad input."""
    try:
        main()
    except RcnnDeployError as error:
        err.print(f"Error: {error}", style="red", soft_wrap=True)
        sys.exit(error.exit_status)
