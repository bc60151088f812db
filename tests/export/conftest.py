import pytest

from rcnn_deploy.core.images import save_image
from rcnn_deploy.export.convert import convert
from tests.networks import IMPORTED, random_network, scene


@pytest.fixture(scope="session")
def imported_network():
    return random_network(IMPORTED)


@pytest.fixture(scope="session")
def imported_graph(imported_network):
    return convert(imported_network)


@pytest.fixture(scope="session")
def scenes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scenes")
    for seed in range(8):
        save_image(folder / f"{seed}.png", scene(90 + seed, 120, seed))
    return sorted(folder.iterdir())
