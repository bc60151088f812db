import json
import resource
from contextlib import closing, suppress

from hypothesis import given
from hypothesis import strategies as st

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.files.growing import GrowingFile


@given(st.lists(st.text("ab", max_size=40), max_size=8), st.integers(3, 200))
def test_a_list_is_valid_wherever_the_disk_fills(tmp_path_factory, words, room):
    path, kept = tmp_path_factory.mktemp("growing") / "list.json", [0]
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with closing(GrowingFile.create(path, b"[0", b"]")) as file:
        for word in words:
            resource.setrlimit(resource.RLIMIT_FSIZE, (room, limits[1]))
            with suppress(InputError):
                file.append(f',"{word}"'.encode())
                kept.append(word)
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
            assert json.loads(path.read_bytes()) == kept
            assert kept[-1] == word or path.stat().st_size + len(word) + 3 > room
        file.cut(2)
    assert path.read_bytes() == b"[0]"
