import os
import random

from rcnn_deploy.core.names import UniqueNames, common_depth, fold


def test_names_stay_apart_and_short_whatever_is_asked():
    rng = random.Random(0)
    pieces = ["a", "A", "-2", "-3", "é", "e\u0301", "長" * 4]
    names = UniqueNames(["A"], most_bytes=12)
    given = [names.take("".join(rng.choices(pieces, k=rng.randint(1, 3)))) for _ in range(500)]
    assert len({fold(name) for name in given} - {"a"}) == 500
    assert max(len(os.fsencode(name)) for name in given) == 12


def test_a_free_name_is_kept():
    names = UniqueNames()
    assert [names.take(name) for name in ("a", "A", "d/a", "a")] == ["a", "A-2", "d/a", "a-3"]


def test_common_depth():
    assert common_depth([("/", "a", "b"), ("/", "a", "bc")]) == 2
    assert common_depth([]) == 0
