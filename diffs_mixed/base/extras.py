"""Optional dependencies."""

import importlib
from types import ModuleType
from typing import Any

from diffs_mixed.exceptions import MissingExtraError


def is_dask(data: Any) -> bool:
    return hasattr(data, "__dask_graph__") and hasattr(data, "npartitions")


def import_extra(module: str, extra: str) -> ModuleType:
    """Import `module`, or say which command installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs {module.partition('.')[0]}. In the diffs_mixed source folder, run: "
            f'python -m pip install ".[{extra}]"'
        ) from error
