import textwrap

import pytest

from tests.checkpoints.h5_writer import write_h5


@pytest.fixture(scope="session")
def h5(tmp_path_factory):
    """A two-class checkpoint that tests only read."""
    return write_h5(tmp_path_factory.mktemp("h5") / "model.h5")


@pytest.fixture
def write(tmp_path):
    """Save indented text under a relative name, and return its path as an option would give it."""

    def save(text, name="train.py"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(text if isinstance(text, bytes) else textwrap.dedent(text).encode())
        return str(path)

    return save
