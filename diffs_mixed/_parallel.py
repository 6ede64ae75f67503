"""Threads and progress bars.

Work is cut into pieces that do not depend on the number of threads, and results are combined in
order, so that the answer is the same for any number.
"""

import os
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from functools import cache
from typing import Any, TypeVar

import numpy as np
from threadpoolctl import ThreadpoolController
from tqdm import tqdm

from diffs_mixed._typing import Array
from diffs_mixed.exceptions import OptionError

Item = TypeVar("Item")
Result = TypeVar("Result")

THREADS_VARIABLE = "DIFFS_MIXED_THREADS"
PROGRESS_DELAY_SECONDS = 2.0
_MOST_DEFAULT_THREADS = 8
_LONG_SPAN = 2**21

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
def serial_blas() -> Iterator[None]:
    """Keep BLAS on one thread: its own threads only spin on our small products.

    A library that is on one thread already is left alone. Its count may belong to the whole process
    and have been set by a fit in another thread, and to restore that 1 later would make it last.
    Only the thread that set a limit can lift it, so the later fit finishes without one.
    """
    limit = ExitStack()
    with _blas_lock:
        threaded = [pool["filepath"] for pool in _blas().info() if pool["num_threads"] != 1]
        if threaded:
            limit.enter_context(_blas().select(filepath=threaded).limit(limits=1))
    try:
        yield
    finally:
        with _blas_lock:
            limit.close()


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


def _start_worker(float_errors: Any) -> None:
    _worker.active = True
    np.seterr(**float_errors)  # a new thread would have numpy's defaults


def thread_map(
    function: Callable[[Item], Result], items: Sequence[Item], description: str | None = None
) -> Iterator[Result]:
    """Yield `function(item)` in order. Few items are in flight, so Ctrl-C stops it promptly."""
    if len(items) <= 1:
        yield from map(function, items)
        return
    threads = 1 if hasattr(_worker, "active") else thread_count()
    with progress(description, len(items)) as bar:
        results = map(function, items) if threads == 1 else _in_threads(function, items, threads)
        for result in results:
            bar.update()
            yield result


def long_spans(length: int) -> list[slice]:
    """For a quick scan, in pieces so long that they repay a thread. There is at least one."""
    return spans(length, _LONG_SPAN) or [slice(0, 0)]


def reduce_long(operation: np.ufunc, values: Array) -> Any:
    """Such as the sum or the least of all `values`, in threads if they are millions."""
    pieces = thread_map(lambda span: operation.reduce(values[span], None), long_spans(len(values)))
    return operation.reduce(list(pieces))


def _in_threads(
    function: Callable[[Item], Result], items: Sequence[Item], threads: int
) -> Iterator[Result]:
    pool = ThreadPoolExecutor(threads, initializer=_start_worker, initargs=(np.geterr(),))
    pending: deque[Future[Result]] = deque()
    try:
        for item in items:
            pending.append(pool.submit(function, item))
            if len(pending) > 2 * threads:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(cancel_futures=True)
