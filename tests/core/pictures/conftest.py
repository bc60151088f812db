import pytest

from rcnn_deploy.core.pictures import limits, picture, view


@pytest.fixture
def by_window(monkeypatch):
    """Every TIFF counts as large, and a pass over one takes several blocks."""
    monkeypatch.setattr(limits, "LARGE_PIXELS", 0)
    monkeypatch.setattr(picture, "BLOCK_PIXELS", 2000)
    monkeypatch.setattr(view, "_MOST_AT_ONCE", 2000)
