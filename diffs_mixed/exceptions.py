"""The errors and warnings of this package."""

from collections.abc import Iterator
from contextlib import contextmanager


class DiffsMixedError(Exception):
    """Base of every error that this package raises on purpose."""


class InputError(DiffsMixedError, ValueError):
    """The data cannot be used as given."""


class InputTypeError(DiffsMixedError, TypeError):
    """An argument has the wrong type."""


class FormulaError(InputError):
    """The formula cannot be read or evaluated."""


class OptionError(InputError):
    """An option is unknown, out of range, or not honoured by the method."""


class IdentificationError(InputError):
    """The data do not determine what was asked for."""


class LimitError(InputError):
    """The request is past a stated size limit."""


class StorageError(InputError):
    """A saved fit cannot be written or read, or lacks what was asked for."""


class DownloadError(InputError):
    """A data file could not be fetched whole."""


class WorkerError(DiffsMixedError, RuntimeError):
    """A process that shared the work ended before it was done."""


class MissingExtraError(DiffsMixedError, ImportError):
    """An optional dependency is not installed."""


class DiffsMixedWarning(UserWarning):
    """Base of every warning of this package."""


class ConvergenceWarning(DiffsMixedWarning):
    """An optimiser stopped before it converged."""


class IdentificationWarning(DiffsMixedWarning):
    """Part of the answer is not determined by the data."""


class LabelWarning(DiffsMixedWarning):
    """Labels that look alike, as when they differ only in letter case, were kept apart."""


class OutlierWarning(DiffsMixedWarning):
    """Some domains hold rows that are far off the model, or a covariate holds a wild value."""


class UnseenDomainWarning(DiffsMixedWarning):
    """A prediction was asked for a domain that the fit has not seen."""


class MisfitWarning(DiffsMixedWarning):
    """A transferred domain is far from every subgroup."""


@contextmanager
def naming_outcome(response: str, n_outcomes: int) -> Iterator[None]:
    """Among several, an error must say which one it is about."""
    try:
        yield
    except DiffsMixedError as error:
        if n_outcomes > 1:
            error.args = (f"For the outcome {response!r}: {error}",)
        raise
