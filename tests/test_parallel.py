import io
import sys

import pytest

from diffs_mixed import _parallel
from diffs_mixed.exceptions import OptionError


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(("stream", "shown"), [(Terminal, True), (io.StringIO, False)])
def test_a_bar_shows_in_a_terminal_and_not_in_a_pipe(monkeypatch, stream, shown):
    monkeypatch.setattr(_parallel, "PROGRESS_DELAY_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", stream())
    assert list(_parallel.thread_map(abs, [-1, -2, -3], "Working")) == [1, 2, 3]
    assert ("Working" in sys.stderr.getvalue()) == shown


def test_an_interrupt_leaves_the_remaining_work_undone(monkeypatch):
    monkeypatch.setenv("DIFFS_MIXED_THREADS", "2")
    started = []

    def work(item):
        started.append(item)
        if item == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(_parallel.thread_map(work, range(1000)))
    assert len(started) < 10


def test_a_bad_thread_count_is_named(monkeypatch):
    monkeypatch.setenv("DIFFS_MIXED_THREADS", "many")
    with pytest.raises(OptionError, match="DIFFS_MIXED_THREADS"):
        _parallel.thread_count()
