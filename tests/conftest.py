"""One worker for each core, and one thread in each worker.

A test that is about threads or processes sets DIFFS_MIXED_THREADS itself.
"""

import gc
import os

import pytest

# Before numpy is imported, when BLAS reads its count. Workers and subprocesses inherit them.
for library in "DIFFS_MIXED", "OPENBLAS_NUM", "MKL_NUM", "OMP_NUM", "VECLIB_MAXIMUM":
    os.environ.setdefault(f"{library}_THREADS", "1")


@pytest.hookimpl(optionalhook=True)
def pytest_xdist_auto_num_workers():
    """xdist's own count ignores a container's quota, and takes two virtual cores for one."""
    from joblib import cpu_count

    return cpu_count()


def pytest_collection_finish():
    """Spare every later garbage collection a walk through all the imported libraries."""
    gc.collect()
    gc.freeze()
