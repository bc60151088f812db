"""Masks and photos are decoded once, and the cache can never change a result."""

import os
import random
import sqlite3
from contextlib import closing

import numpy as np
import pytest

from rcnn_deploy.core.errors import InputError
from rcnn_deploy.core.progress import reporting
from rcnn_deploy.data import digests
from rcnn_deploy.data.files import cache, mask_images, slow_steps
from rcnn_deploy.data.files.cache import Cache, cache_file, read_each
from rcnn_deploy.data.loading import load_dataset
from tests.data.writers import objects, put, put_image, put_mask


def square(left, value=1):
    values = np.zeros((32, 48), np.uint8)
    values[4:12, left : left + 8] = value
    return values


@pytest.fixture
def data(tmp_path):
    for stem in "ab":
        put_image(tmp_path / f"images/{stem}.jpg")
    put_mask(tmp_path / "masks/a.bmp", square(2) + square(20, 2))
    for left in (5, 30):
        put_mask(tmp_path / f"masks/b/{left}.png", square(left, 255))
    return tmp_path


def test_a_second_reading_decodes_nothing_even_after_a_move(data, monkeypatch):
    first = load_dataset(data).with_digests()
    monkeypatch.delattr(mask_images, "open_image")
    monkeypatch.delattr(digests, "preview_image")
    assert load_dataset(data) == first
    moved = load_dataset(data.rename(data.with_name(f"{data.name}-moved")))
    assert objects(moved) == objects(first) and moved.digests == first.digests


def test_an_edit_shows_though_the_size_and_the_time_are_as_before(data):
    load_dataset(data)
    before = (mask := data / "masks/a.bmp").stat()
    put_mask(mask, square(3) + square(20, 2))
    os.utime(mask, ns=(before.st_atime_ns, before.st_mtime_ns))
    assert mask.stat().st_size == before.st_size
    assert objects(load_dataset(data))[0][1] == (3, 4, 11, 12)


def test_the_same_bytes_in_another_role_are_read_for_that_role(data):
    assert len(objects(load_dataset(data))) == 4
    (data / "masks/a").mkdir()
    (data / "masks/a.bmp").rename(data / "masks/a/only.bmp")
    assert len(objects(load_dataset(data))) == 3


def test_a_file_that_is_saved_while_it_is_read_is_not_remembered(tmp_path):
    file = put(tmp_path / "file", "old")
    edits = ["new"]

    def read(path):
        return (put(path, edits.pop()) if edits else path).read_text()

    assert list(read_each("Reading", read, [file])) == ["new"]
    assert list(read_each("Reading", read, [put(file, "old")])) == ["old"]


def test_other_code_does_not_use_these_results(monkeypatch):
    with closing(Cache()) as results:
        results.put("key", 1)
    with closing(Cache()) as results:
        assert results.get("key") == 1
        monkeypatch.setattr(cache, "_code_hash", lambda: b"upgraded")
        assert results.get("key") is None


def test_a_damaged_cache_changes_nothing_and_is_made_again(data, monkeypatch):
    expected, rng = load_dataset(data), random.Random(0)
    whole = cache_file().read_bytes()
    used = [place for place, byte in enumerate(whole) if byte]
    for place in rng.sample(used, 150):
        cache_file().write_bytes(whole[:place] + rng.randbytes(1) + whole[place + 1 :])
        assert load_dataset(data) == expected
    for content in (whole[:5000], b"not a database" * 100):
        cache_file().write_bytes(content)
        assert load_dataset(data) == load_dataset(data) == expected
    monkeypatch.delattr(mask_images, "open_image")
    assert load_dataset(data) == expected


def test_a_cache_that_is_locked_or_cant_be_made_is_done_without(data, monkeypatch):
    expected = load_dataset(data)
    monkeypatch.setattr(cache, "SECONDS_FOR_A_LOCK", 0)
    with closing(sqlite3.connect(cache_file())) as other:
        other.execute("BEGIN EXCLUSIVE")
        assert load_dataset(data) == expected
    assert cache_file().exists()
    monkeypatch.setenv("XDG_CACHE_HOME", str(data / "images/a.jpg"))
    assert load_dataset(data) == expected


def test_the_oldest_results_make_room(monkeypatch):
    monkeypatch.setattr(cache, "MAX_CACHE_BYTES", 100_000)
    monkeypatch.setattr(cache, "RESULTS_A_SAVE", 20)
    with closing(Cache()) as results:
        for number in range(1000):
            results.put(str(number), "x" * 900)
        assert results.get("0") is None and results.get("999")
    assert cache_file().stat().st_size < 150_000


def test_a_bad_mask_is_named_every_time(data):
    put(data / "masks/a.bmp", "damaged")
    for _ in range(2):
        with pytest.raises(InputError, match=r"a\.bmp is damaged"):
            load_dataset(data)


def test_a_slow_step_shows_its_progress(data, monkeypatch):
    monkeypatch.setattr(slow_steps, "QUIET_SECONDS", 0)
    events = []
    with reporting(events.append):
        load_dataset(data).with_digests()
    ends = {(str(event), event.total) for event in events if event.done == event.total}
    assert {("Reading masks", 2), ("Checking labels", 2), ("Comparing photos", 2)} <= ends
