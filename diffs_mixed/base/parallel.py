"""Threads and progress bars.

Work is cut into pieces that do not depend on the number of threads, and results are combined in
order, so that the answer is the same for any number.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from diffs_mixed.base.typing import Array
from diffs_mixed.exceptions import OptionError

Item = TypeVar("Item")
Result = TypeVar("Result")

THREADS_VARIABLE = "DIFFS_MIXED_THREADS"
PROGRESS_DELAY_SECONDS = 2.0
_MOST_DEFAULT_THREADS = 8
_LONG_SPAN = 2**19
_BUFFER_VALUES = 1024  # to fill its usual buffer, numpy copies rows of a few hundred domains

_worker = threading.local()
_blas_lock = threading.RLock()


def thread_count() -> int:
    """How many workers to use: the environment's choice, or the cores this process may use."""
    chosen = os.environ.get(THREADS_VARIABLE, "").strip()
    if not chosen:
        cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count()
        return min(cores or 1, _MOST_DEFAULT_THREADS)
    if not chosen.isdecimal() or int(chosen) < 1:
        raise OptionError(f"{THREADS_VARIABLE} must be a positive whole number, not {chosen!r}.")
    return int(chosen)


def spans(length: int, size: int) -> list[slice]:
    """Consecutive slices of at most `size` that cover `length` items."""
    return [slice(start, min(start + size, length)) for start in range(0, length, size)]


@cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextmanager
def tuned_numpy() -> Iterator[None]:
    """Settings for arithmetic on many small matrices, where BLAS's own threads would only spin.

    A library that is on one thread already is left alone. Its count may belong to the whole process
    and have been set by a fit in another thread, and to restore that 1 later would make it last.
    Only the thread that set a limit can lift it, so the later fit finishes without one.
    """
    _keep_freed_memory()
    settings = ExitStack()
    with _blas_lock:
        threaded = [pool["filepath"] for pool in _blas().info() if pool["num_threads"] != 1]
        if threaded:
            settings.enter_context(_blas().select(filepath=threaded).limit(limits=1))
    try:
        settings.callback(np.setbufsize, np.setbufsize(_BUFFER_VALUES))
        yield
    finally:
        with _blas_lock:
            settings.close()


@cache
def _keep_freed_memory() -> None:
    """glibc returns each large temporary to the system until it has seen a larger one freed (see
    M_MMAP_THRESHOLD in mallopt(3)), and the page faults then cost as much as the arithmetic."""
    np.empty(2**24, np.uint8)


@contextmanager
def as_worker() -> Iterator[None]:
    """One of several that have the cores busy already, and so start no threads of their own."""
    _worker.active = True
    try:
        yield
    finally:
        _worker.active = False


def progress(description: str | None, total: int | None = None, unit: str = "step") -> Any:
    """A bar that appears after a delay, in a terminal or a notebook, and never in a pipe."""
    in_notebook = "ipykernel" in sys.modules
    return tqdm(
        desc=description,
        total=total,
        unit=unit,
        delay=PROGRESS_DELAY_SECONDS,
        leave=False,
        disable=True if description is None else (False if in_notebook else None),
    )


def thread_map(
    function: Callable[[Item], Result], items: Sequence[Item], description: str | None = None
) -> Iterator[Result]:
    """Yield `function(item)` in order. Few items are in flight, so Ctrl-C stops it promptly."""
    if len(items) <= 1:
        yield from map(function, items)
        return
    threads = 1 if getattr(_worker, "active", False) else thread_count()
    with progress(description, len(items)) as bar:
        results = map(function, items) if threads == 1 else _in_threads(function, items, threads)
        for result in results:
            bar.update()
            yield result


def long_spans(length: int) -> list[slice]:
    """For a quick scan, in pieces so long that they repay a thread. There is at least one."""
    return spans(length, _LONG_SPAN) or [slice(0, 0)]


def long_sum(values: Array) -> Any:
    """Of all `values`, in threads if they are millions."""
    return np.sum([*thread_map(lambda span: values[span].sum(), long_spans(len(values)))])


def long_range(values: Array) -> tuple[Any, Any]:
    """The least and the greatest of all `values` that are not NaN, in one scan."""

    def ends(part: Array) -> tuple[Any, Any]:
        return np.fmin.reduce(part, None), np.fmax.reduce(part, None)

    return ends(np.array([*thread_map(ends, [values[span] for span in long_spans(len(values))])]))


@cache
def _helpers(count: int, process: int) -> ThreadPoolExecutor:
    """They are kept, since new threads start slowly. A forked `process` needs its own."""
    return ThreadPoolExecutor(count, "diffs_mixed")


def _in_threads(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> Iterator[Result]:
    """The caller works too. If it waited, each result would wake it to contend for the lock."""
    pool, float_errors, buffer = _helpers(threads - 1, os.getpid()), np.geterr(), np.getbufsize()

    def work(item: Item) -> Result:
        with as_worker(), np.errstate(**float_errors):  # another thread has numpy's defaults
            np.setbufsize(buffer)
            return function(item)

    futures: dict[int, Future[Result]] = {}
    try:
        for at in range(len(items)):
            for ahead in range(at + len(futures), min(at + 3 * threads, len(items))):
                futures[ahead] = pool.submit(work, items[ahead])
            for ahead in futures:
                if not futures[at].done() and futures[ahead].cancel():
                    futures[ahead] = _settled(work, items[ahead])
            yield futures[at].result()
            del futures[at]
    finally:
        wait([future for future in futures.values() if not future.cancel()])


def _settled(function: Callable[[Item], Result], item: Item) -> Future[Result]:
    """Called here and now. An error waits its turn, so that the first item's is the one raised."""
    future: Future[Result] = Future()
    try:
        future.set_result(function(item))
    except Exception as error:
        future.set_exception(error)
    return future
