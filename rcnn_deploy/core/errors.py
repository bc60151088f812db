"""The errors a user can cause. The command line shows them without a traceback."""

import difflib
from collections.abc import Iterable
from importlib.util import find_spec


class RcnnDeployError(Exception):
    """Base of every error whose message is written for the user."""

    exit_status = 2


class InputError(RcnnDeployError, ValueError):
    """A file, option or array that can't be used. The message names the cause and the fix."""


class SetupError(RcnnDeployError, RuntimeError):
    """A package or device that the job needs is missing or broken."""


class CheckFailedError(RcnnDeployError):
    """The input was fine, but a check on the result did not hold."""

    exit_status = 1


def close_match_hint(word: str, known: Iterable[str]) -> str:
    """Return " Did you mean X?" for the known name nearest to `word`, or "" if none is near."""
    by_folded = {name.casefold(): name for name in known}
    matches = difflib.get_close_matches(word.casefold(), by_folded, n=1)
    return f" Did you mean {by_folded[matches[0]]}?" if matches else ""


def listing(names: Iterable[object], limit: int = 5) -> str:
    """The first few of `names`, for a message: "a, b and 3 more"."""
    listed = list(names)
    shown = ", ".join(f"{name!s:.400}" for name in listed[:limit])
    return f"{shown} and {len(listed) - limit:,} more" if len(listed) > limit else shown


def install_hint(extra: str) -> str:
    return f'In the rcnn-deploy checkout, run: pip install ".[{extra}]"'


def require_extra(extra: str, job: str, *modules: str) -> None:
    """Raise with the install command unless every one of `modules` can be imported."""
    for module in modules:
        if find_spec(module) is None:
            raise SetupError(
                f"{job} needs {module}, which comes with the '{extra}' extra. {install_hint(extra)}"
            )
