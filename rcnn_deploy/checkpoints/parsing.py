"""TOML files as dicts, and Python scripts and notebooks as syntax trees."""

from __future__ import annotations

import ast
import json
import re
import tomllib
import warnings
from pathlib import Path
from typing import Any

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.text_files import read_bytes, read_text

MAX_TEXT_BYTES = 1_000_000
MAX_LOG_BYTES = 200_000_000  # a notebook's too: pictures in its outputs count
TOO_LARGE = "Copy the config into a file of its own."
# Python's parser gives up on deep nesting with the last two.
SYNTAX_ERRORS = (SyntaxError, ValueError, RecursionError, MemoryError)
# After `%` and a space, any other word may be the rest of a sum from the line above.
_MAGICS = rb"cd|ls|pip|env|time|matplotlib|tensorflow_version|load_ext|reload_ext|autoreload"
_NOTEBOOK_COMMAND = re.compile(
    rb"^([ \t]*(?:\w+ ?= ?)?)(?:!(?!=)|%%?[A-Za-z]|% +(?:" + _MAGICS + rb")\b)(?:.*\\\r?\n)*.*",
    re.MULTILINE,
)
_PRINT_STATEMENT = re.compile(
    rb"(^[ \t]*|[:;] ?)print(?:[ \t]+(?=[\w\[])| ?(?=['\"]))", re.MULTILINE
)


def read_toml(path: Path, advice: str) -> dict[str, Any]:
    text = read_text(path, MAX_TEXT_BYTES, advice)
    # tomllib takes quadratic time over a dotted key, and no setting needs a long line.
    if any(line.count(".") > 200 for line in text.split("\n")):
        raise InputError(f"{path} has a line far longer than any setting. {advice}")
    try:
        return tomllib.loads(text)
    except (ValueError, RecursionError) as error:
        raise InputError(f"{path} is not valid TOML: {error}. {advice}") from None


def parse_python(path: Path, advice: str) -> ast.Module:
    """Parse a script, or a notebook's code cells. Nothing in it runs."""
    is_notebook = path.suffix.lower() == ".ipynb"
    code = _notebook_code(path) if is_notebook else read_bytes(path, MAX_TEXT_BYTES, TOO_LARGE)
    if b"\0" in code:
        raise InputError(f"{path} is not UTF-8 text. Give a script or a log, saved as UTF-8.")
    try:
        try:
            return parse_quietly(code, "exec")
        except SyntaxError:
            return parse_quietly(_as_python_3(code), "exec")
    except SYNTAX_ERRORS as error:
        cause = "it is nested too deeply"
        if isinstance(error, SyntaxError):
            cause = f"line {error.lineno or 1}, {error.msg}"
        raise InputError(f"{path} is not valid Python 3: {cause}. {advice}") from None


def parse_quietly(code: str | bytes, mode: str) -> Any:
    with warnings.catch_warnings():
        # Windows paths such as "C:\data" draw a warning that is no concern of ours.
        warnings.simplefilter("ignore")
        return ast.parse(code, mode=mode)


def _as_python_3(code: bytes) -> bytes:
    """Without Jupyter's `!pip install` or Python 2's `print "x"`, and with every line in place."""
    code = _NOTEBOOK_COMMAND.sub(lambda line: line[1] + b"..." + b"\n" * line[0].count(b"\n"), code)
    return _PRINT_STATEMENT.sub(rb"\1_ = ", code)


def _notebook_code(path: Path) -> bytes:
    content = read_bytes(path, MAX_LOG_BYTES, TOO_LARGE)
    try:
        cells = [cell for cell in json.loads(content)["cells"] if cell["cell_type"] == "code"]
        sources = ["".join(cell["source"]).encode() for cell in cells]
    except (ValueError, KeyError, TypeError, RecursionError):
        raise InputError(f"{path} is not a Jupyter notebook. Save it again.") from None
    if sum(map(len, sources)) > MAX_TEXT_BYTES:
        raise InputError(f"{path} has over {MAX_TEXT_BYTES:,} bytes of code. {TOO_LARGE}")
    # Jupyter takes bare `cd x` and `%%bash` cells too. Keep any cell that may hold a setting.
    return b"\n".join(
        code for code in sources if re.search(rb"[Cc]onfig|[A-Z]_[A-Z]", code) or _is_python(code)
    )


def _is_python(code: bytes) -> bool:
    try:
        parse_quietly(_as_python_3(code), "exec")
    except SYNTAX_ERRORS:
        return False
    return True
