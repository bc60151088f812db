import threading

from rcnn_deploy.core.progress import reporting, warn, warn_once


def test_a_warning_outside_a_job_goes_to_the_logger(caplog):
    warn("100% of it")
    assert caplog.record_tuples == [("rcnn_deploy", 30, "100% of it")]


def test_a_job_gets_the_warnings_of_its_own_thread_only(caplog):
    events = []
    with reporting(events.append):
        warn("here")
        other = threading.Thread(target=warn, args=["there"])
        other.start()
        other.join()
    assert [(event.kind, str(event)) for event in events] == [("warning", "here")]
    assert caplog.messages == ["there"]


def test_each_text_is_said_once(caplog):
    warn_once.cache_clear()
    for text in "abab":
        warn_once(text)
    assert caplog.messages == ["a", "b"]
