import gc

import pytest

from rcnn_deploy.core.images import save_image
from tests.networks import scene


def pytest_collection_finish():
    """Every proof collects garbage several times, which need not search what was imported."""
    gc.collect()
    gc.freeze()


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    for seed in range(8):
        save_image(folder / f"{seed}.png", scene(90 + seed, 120, seed))
    return sorted(folder.iterdir())
