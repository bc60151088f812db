"""The `rcnn-deploy` command. Each subcommand is a job, and its options are the job's keywords.

What only a job needs is imported when one is named, so that `--help` and `--version` are quick.
"""

from __future__ import annotations

import ast
import inspect
import io
import shlex
import sys
from collections.abc import Callable, Sequence
from importlib.util import find_spec
from typing import Annotated, Any

import typer

import rcnn_deploy
from rcnn_deploy.cli.options import COMMANDS, for_typer
from rcnn_deploy.core.errors import RcnnDeployError
from rcnn_deploy.jobs.imports import sparing_imports

# The command to suggest, from a job's result and options. It may be none.
_NEXT: dict[str, Callable[[Any, dict[str, Any]], list[object]]] = {
    "train": lambda run, given: (
        ["export", run.best, "-o", given["out"] / "model.onnx"] if run.has_learnt else []
    ),
    "export": lambda model, given: ["predict", model.path, given["images"] or "PHOTOS"],
    "convert": lambda done, _: ["inspect", done.out],
    "tune": lambda model, _: ["bench", model.path, "--images", model.photos],
}


def _show_version(wanted: bool) -> None:
    if wanted:
        from importlib import metadata

        typer.echo(f"rcnn-deploy {metadata.version('rcnn-deploy')}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    pass


def _list_command(app: typer.Typer, name: str) -> None:
    """For `--help`: the first line of the job's docstring, read without importing the job."""
    module: Any = find_spec(f"rcnn_deploy.jobs.{name}")
    functions = ast.parse(module.loader.get_source(module.name)).body
    job = next(
        each for each in functions if isinstance(each, ast.FunctionDef) and each.name == name
    )
    app.command(name, help=str(ast.get_docstring(job)).partition("\n")[0])(lambda: None)


def _add_command(app: typer.Typer, name: str) -> None:
    from rcnn_deploy.core.progress import reporting
    from rcnn_deploy.core.reports import print_blocks

    job = getattr(rcnn_deploy, name)

    def command(**given: Any) -> None:
        try:
            with reporting(True):
                result = job(**given)
        except KeyboardInterrupt:
            raise typer.Exit(130) from None
        print_blocks(*result.blocks())
        if result.error:
            raise result.error
        if name in _NEXT and (words := _NEXT[name](result, given)):
            print_blocks("Next: " + shlex.join(["rcnn-deploy", *map(str, words)]))

    keywords = inspect.signature(job).parameters.values()
    options = [for_typer(name, keyword) for keyword in keywords if keyword.name != "progress"]
    vars(command)["__signature__"] = inspect.Signature(options)
    command.__annotations__ = {option.name: option.annotation for option in options}
    app.command(name, help=job.__doc__.partition("\n")[0])(command)


def main(arguments: Sequence[str] | None = None) -> None:
    """Run a command. Exits with 0, 1 for a failed check, or 2 for bad input."""
    if isinstance(sys.stdout, io.TextIOWrapper):  # A class name may not fit the console's encoding.
        sys.stdout.reconfigure(errors="backslashreplace")
    app = typer.Typer(
        help="Mask R-CNN from labelled photos, or a checkpoint, to a verified ONNX file.",
        no_args_is_help=True,
        add_completion=False,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
    )
    app.callback()(_options)
    words = sys.argv[1:] if arguments is None else arguments
    named = next((word for word in words if not word.startswith("-")), None)
    with sparing_imports(own_process=arguments is None):
        for name in [named] if named in COMMANDS else COMMANDS:
            (_add_command if name == named else _list_command)(app, name)
    try:
        app(arguments, prog_name="rcnn-deploy")
    except RcnnDeployError as error:
        from rcnn_deploy.core.reports import err

        message = " ".join([f"Error: {error}", *getattr(error, "__notes__", ())])
        err.print(message, style="red", soft_wrap=True)
        sys.exit(error.exit_status)
