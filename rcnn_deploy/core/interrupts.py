"""Turning Ctrl-C, SIGTERM and a closed terminal into a request to stop, so that files are whole."""

import signal
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

# Launchers such as `timeout` and `uv run` can deliver one signal twice.
_REPEAT_SECONDS = 1.0
_HANGUPS = [signal.SIGHUP] if hasattr(signal, "SIGHUP") else []  # Windows has none.


class Stop(threading.Event):
    """Set once a signal has come. `exit_status` is then the one that a shell expects."""

    exit_status = 0

    @property
    def exception(self) -> BaseException:
        """What ends the program as the signal would have, once the files are safe."""
        is_ctrl_c = self.exit_status == 128 + signal.SIGINT
        return KeyboardInterrupt() if is_ctrl_c else SystemExit(self.exit_status)


@contextmanager
def stop_on_signals(*, even_if_ignored: bool = False) -> Iterator[Stop]:
    """The first signal sets the event, and a later one, unless a hangup, raises KeyboardInterrupt.

    Only the main thread receives signals, so on another the event is never set. A shell has its
    background jobs ignore Ctrl-C, which is left so unless `even_if_ignored`. A hangup
    that `nohup` has us ignore always stays ignored.
    """
    stop, first = Stop(), 0.0

    def on_signal(number: int, _: object) -> None:
        nonlocal first
        if not stop.exit_status:
            stop.exit_status, first = 128 + number, time.monotonic()
            stop.set()
        elif number not in _HANGUPS and time.monotonic() - first > _REPEAT_SECONDS:
            raise KeyboardInterrupt

    with ExitStack() as handlers:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM, *_HANGUPS):
                is_forced = even_if_ignored and number not in _HANGUPS
                if is_forced or signal.getsignal(number) != signal.SIG_IGN:
                    handlers.callback(signal.signal, number, signal.signal(number, on_signal))
        yield stop
