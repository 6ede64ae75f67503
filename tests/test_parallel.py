import io
import os
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

from diffs_mixed.base import parallel, processes
from diffs_mixed.exceptions import OptionError, WorkerError


class Terminal(io.StringIO):
    def isatty(self):
        return True


@pytest.mark.parametrize(("stream", "shown"), [(Terminal, True), (io.StringIO, False)])
def test_a_bar_shows_in_a_terminal_and_not_in_a_pipe(monkeypatch, stream, shown):
    monkeypatch.setattr(parallel, "PROGRESS_DELAY_SECONDS", 0)
    monkeypatch.setattr(sys, "stderr", stream())
    assert list(parallel.thread_map(abs, [-1, -2, -3], "Working")) == [1, 2, 3]
    assert ("Working" in sys.stderr.getvalue()) == shown


def test_an_interrupt_leaves_the_remaining_work_undone(monkeypatch):
    monkeypatch.setenv("DIFFS_MIXED_THREADS", "2")
    started = []

    def work(item):
        started.append(item)
        if item == 3:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        list(parallel.thread_map(work, range(1000)))
    assert len(started) < 10


def test_results_and_errors_come_in_order_whoever_works(monkeypatch):
    monkeypatch.setenv("DIFFS_MIXED_THREADS", "3")

    def work(item):
        time.sleep(0.002 * (item % 3))
        if item >= 20:
            raise ValueError(item)
        return item, sum(parallel.thread_map(abs, range(item))), np.geterr()["over"]

    with np.errstate(over="raise"):
        results = list(parallel.thread_map(work, range(20)))
    assert results == [(item, sum(range(item)), "raise") for item in range(20)]
    with pytest.raises(ValueError, match=r"^20$"):
        list(parallel.thread_map(work, range(40)))


def test_a_long_reduction_equals_numpys(monkeypatch):
    monkeypatch.setenv("DIFFS_MIXED_THREADS", "2")
    monkeypatch.setattr(parallel, "_LONG_SPAN", 7)
    values = np.random.default_rng(0).integers(-99, 99, (30, 2))
    assert parallel.long_sum(values) == values.sum()
    assert parallel.long_range(values) == (values.min(), values.max())
    gaps = np.r_[np.full(10, np.nan), values[:, 0]]
    assert parallel.long_range(gaps) == (np.nanmin(gaps), np.nanmax(gaps))


def test_a_bad_thread_count_is_named(monkeypatch):
    monkeypatch.setenv("DIFFS_MIXED_THREADS", "many")
    with pytest.raises(OptionError, match="DIFFS_MIXED_THREADS"):
        parallel.thread_count()


def blas_threads():
    return {pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"}


def test_work_that_overlaps_in_threads_restores_blas():
    if not blas_threads():
        pytest.skip("this BLAS has no thread count to set")
    second_entered, first_left = threading.Event(), threading.Event()

    def second():
        with parallel.tuned_numpy():
            within = blas_threads()
            second_entered.set()
            first_left.wait()
        return within

    # Not in a `with`, under which threadpoolctl lets no other thread change the count.
    limits = threadpool_limits(2, "blas")
    try:
        with ThreadPoolExecutor(1) as pool:
            with parallel.tuned_numpy():
                within = pool.submit(second)
                second_entered.wait()
            first_left.set()
        assert within.result() == {1}
        assert blas_threads() == {2}
    finally:
        limits.restore_original_limits()


def test_helpers_share_the_buffer_size_and_the_callers_is_restored(monkeypatch):
    monkeypatch.setenv("DIFFS_MIXED_THREADS", "3")
    before = np.getbufsize()

    def work(_):
        time.sleep(0.002)
        return np.getbufsize()

    with parallel.tuned_numpy():
        (within,) = set(parallel.thread_map(work, range(12)))
    assert within < before == np.getbufsize()


@pytest.mark.slow
def test_a_worker_that_dies_is_explained_and_the_remedy_works(monkeypatch):
    monkeypatch.setattr(processes, "START_UP_SECONDS", 0)
    monkeypatch.setattr(processes, "_TRIAL_SECONDS", 0)
    # Several batches, as in real use. loky watches workers that it restarts after an idle spell
    # only from the next batch on, so a lone one would stall for five minutes.
    monkeypatch.setattr(processes, "_BATCH_SECONDS", 0)
    here = os.getpid()

    def task(number):
        if os.getpid() != here:
            os._exit(1)
        return number

    monkeypatch.setenv("DIFFS_MIXED_THREADS", "2")
    with pytest.raises(WorkerError, match="DIFFS_MIXED_THREADS set to 1"):
        list(processes.process_map(task, 4, "Drawing"))
    monkeypatch.setenv("DIFFS_MIXED_THREADS", "1")
    assert list(processes.process_map(task, 4, "Drawing")) == [0, 1, 2, 3]
