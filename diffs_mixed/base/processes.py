"""Numbered tasks in other processes, for small-matrix work that holds the GIL."""

import io
import multiprocessing
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import BrokenExecutor
from contextlib import closing, redirect_stderr
from time import perf_counter
from typing import TypeVar

from diffs_mixed.base.parallel import (
    THREADS_VARIABLE,
    as_worker,
    progress,
    thread_count,
    tuned_numpy,
)
from diffs_mixed.exceptions import WorkerError

Result = TypeVar("Result")

START_UP_SECONDS = 3.0  # a new process imports numpy, pandas and statsmodels
_TRIAL_SECONDS = 0.3  # of work done here, to learn what a task costs
_BATCH_SECONDS = 0.5


def process_map(
    task: Callable[[int], Result], count: int, description: str, unit: str = "draw"
) -> Iterator[Result]:
    """Yield `task(0)` to `task(count − 1)` in order. `task` must pickle.

    The clock decides only where a task runs, so the results do not depend on it.
    """
    results = _results(task, count)
    with tuned_numpy(), progress(description, count, unit) as bar, closing(results):
        for result in results:
            bar.update()
            yield result


def _results(task: Callable[[int], Result], count: int) -> Generator[Result, None, None]:
    # Whoever runs us in a pool of their own has the cores busy already.
    workers = thread_count() if multiprocessing.parent_process() is None else 1
    start = perf_counter()
    for done in range(1, count + 1):
        yield task(done - 1)
        spent, useful = perf_counter() - start, min(workers, count - done)
        if useful > 1 and spent >= _TRIAL_SECONDS:
            saving = spent / done * (count - done) * (1 - 1 / useful)
            if saving > START_UP_SECONDS:
                size = max(1, int(_BATCH_SECONDS * done / spent))
                yield from _in_processes(task, range(done, count), size, useful)
                return


def _in_processes(
    task: Callable[[int], Result], numbers: range, batch_size: int, workers: int
) -> Iterator[Result]:
    from joblib import Parallel, delayed

    # loky starts fresh interpreters without importing __main__, so scripts need no guard, and it
    # kills them on Ctrl-C.
    pool = Parallel(workers, backend="loky", return_as="generator", batch_size=1, max_nbytes=None)
    batches = (numbers[at : at + batch_size] for at in range(0, len(numbers), batch_size))
    try:
        with closing(pool(delayed(_run_batch)(task, batch) for batch in batches)) as finished:
            for results in finished:
                yield from results
    except BrokenExecutor as error:
        raise WorkerError(
            "A worker process ended before its draws were done, most often because the system ran "
            f"out of memory. Try again with the environment variable {THREADS_VARIABLE} set to 1, "
            "which makes every draw in this process and gives the same result."
        ) from error


def _run_batch(task: Callable[[int], Result], numbers: range) -> list[Result]:
    """On one thread and without bars."""
    with as_worker(), tuned_numpy(), redirect_stderr(io.StringIO()):
        return [task(number) for number in numbers]
