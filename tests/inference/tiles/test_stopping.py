"""A tiled picture can take minutes, so whoever waits for it can stop it between two tiles."""

import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

import rcnn_deploy
from rcnn_deploy import Predictor, save_image
from rcnn_deploy.core.interrupts import Stop
from rcnn_deploy.inference.runtime.session import Session
from tests.inference.toy_model import scene
from tests.serving.clients import GIVE_UP_SECONDS, until

SMALL, LARGE = scene(), scene(500, 500)  # LARGE has 100 tiles.


@pytest.fixture
def on_third_run(monkeypatch):
    """Call it with what is to happen during the model's third run, to get the list of runs."""

    def watch(action):
        runs, run = [], Session.run

        def counted(*arguments):
            runs.append(1)
            if len(runs) == 3:
                action()
            return run(*arguments)

        monkeypatch.setattr(Session, "run", counted)
        return runs

    return watch


@pytest.fixture
def joining(monkeypatch):
    """Set once the predictor's caller has begun to wait for its workers to end."""
    event, shutdown = threading.Event(), ThreadPoolExecutor.shutdown

    def noted(*arguments, **options):
        if threading.current_thread() is threading.main_thread():
            event.set()
        shutdown(*arguments, **options)

    monkeypatch.setattr(ThreadPoolExecutor, "shutdown", noted)
    return event


@pytest.fixture
def press_ctrl_c():
    """Call it with the event that shows that the main thread has noticed."""

    def press(noticed):
        main = threading.main_thread().ident
        signal.pthread_kill(main, signal.SIGINT)
        # Python overlooks a signal that comes just as a thread begins to wait, until the next one.
        until(lambda: noticed.is_set() or signal.pthread_kill(main, signal.SIGUSR1))

    before = signal.signal(signal.SIGUSR1, lambda *_: None)
    yield press
    signal.signal(signal.SIGUSR1, before)


def test_ctrl_c_ends_a_stream_within_a_picture(toy, on_third_run, joining, press_ctrl_c):
    predictor = Predictor(toy, tile=64)
    runs = on_third_run(lambda: press_ctrl_c(joining))
    with pytest.raises(KeyboardInterrupt):
        list(predictor.stream([LARGE, LARGE]))
    assert len(runs) == 3
    assert len(predictor(SMALL)) == 1


def test_closing_a_stream_drops_the_picture_that_was_read_ahead(toy, on_third_run, joining):
    results = Predictor(toy, tile=64).stream([SMALL, LARGE, LARGE])
    runs = on_third_run(lambda: joining.wait(GIVE_UP_SECONDS))
    next(results)
    results.close()
    assert len(runs) <= 3


def test_stopped_frames_give_the_finished_pictures_and_no_part_of_one(toy, on_third_run):
    predictor, stop = Predictor(toy, tile=64), threading.Event()
    runs = on_third_run(stop.set)
    results = list(predictor.frames([SMALL, LARGE, SMALL], stopped=stop.is_set))
    assert [found.image_size for _, found in results] == [SMALL.shape[:2]] and len(runs) == 3


def test_ctrl_c_ends_predict_within_a_picture_and_keeps_the_earlier_ones(
    toy, on_third_run, press_ctrl_c, tmp_path, monkeypatch
):
    save_image(tmp_path / "a.png", SMALL)
    save_image(tmp_path / "b.png", LARGE)
    saved, heard, set_stop = threading.Event(), threading.Event(), Stop.set
    monkeypatch.setattr(Stop, "set", lambda stop: (set_stop(stop), heard.set()))
    runs = on_third_run(lambda: (saved.wait(GIVE_UP_SECONDS), press_ctrl_c(heard)))
    with pytest.raises(KeyboardInterrupt):
        rcnn_deploy.predict(
            toy,
            [tmp_path / "a.png", tmp_path / "b.png"],
            out=tmp_path / "out",
            save="csv",
            tile=64,
            progress=lambda event: event.done and saved.set(),
        )
    table = (tmp_path / "out" / "objects.csv").read_text()
    assert len(runs) == 3 and "a.png" in table and "b.png" not in table
