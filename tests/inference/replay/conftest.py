import os

import pytest

from tests.inference import fake_gpu


@pytest.fixture
def machine(monkeypatch, tmp_path):
    monkeypatch.setattr(os, "environ", os.environ | {"XDG_CACHE_HOME": str(tmp_path)})
    return fake_gpu.install(monkeypatch)
