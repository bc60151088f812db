"""The `rcnn-deploy` command: each module in `commands` gives one subcommand."""

from __future__ import annotations

import io
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module, metadata
from typing import Annotated

import typer

from rcnn_deploy.cli import commands
from rcnn_deploy.cli.console import err, say
from rcnn_deploy.core.errors import RcnnDeployError


def _show_version(wanted: bool) -> None:
    if wanted:
        say(f"rcnn-deploy {metadata.version('rcnn-deploy')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def build_app() -> typer.Typer:
    app = typer.Typer(
        help="Mask R-CNN from labelled photos, or a Matterport .h5, to a verified ONNX file.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_options)
    for module in pkgutil.iter_modules(commands.__path__):
        app.command(module.name)(import_module(f"{commands.__name__}.{module.name}").command)
    return app


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Exits with 0, 1 for a failed check, or 2 for bad input."""
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    os.environ["KERAS_BACKEND"] = "tensorflow"
    if isinstance(sys.stdout, io.TextIOWrapper):  # A class name may not fit the console's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        build_app()(arguments, prog_name="rcnn-deploy")
    except RcnnDeployError as error:
        message = " ".join([f"Error: {error}", *getattr(error, "__notes__", ())])
        err.print(message, style="red", soft_wrap=True)
        sys.exit(error.exit_status)
