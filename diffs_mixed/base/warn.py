"""Warnings that point at the user's own line."""

import inspect
import warnings


def warn(text: str, category: type[Warning]) -> None:
    frame, level = inspect.currentframe(), 1
    while frame and frame.f_globals.get("__name__", "").startswith("diffs_mixed."):
        frame, level = frame.f_back, level + 1
    warnings.warn(text, category, stacklevel=level)
