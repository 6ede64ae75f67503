"""Optional dependencies."""

import importlib
from types import ModuleType

from diffs_mixed.exceptions import MissingExtraError


def import_extra(module: str, extra: str) -> ModuleType:
    """Import `module`, or say which command installs it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtraError(
            f"This needs {module.partition('.')[0]}. In the diffs_mixed source folder, run: "
            f'python -m pip install ".[{extra}]"'
        ) from error
