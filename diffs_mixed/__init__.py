"""Mixed models whose domains fall into unknown subgroups.

The public interface is the names below, `datasets`, `exceptions` and `sklearn`. Every other
module is internal and may change.
"""

from importlib.metadata import version

from diffs_mixed import datasets, exceptions
from diffs_mixed.api.model import MixedTransferModel, load, mixed_transfer
from diffs_mixed.api.outcomes import MultiOutcomeResults, MultiOutcomeTransfer
from diffs_mixed.api.results import MixedTransferResults
from diffs_mixed.inference.bootstrap import BootstrapResults
from diffs_mixed.inference.homogeneity import HomogeneityTest
from diffs_mixed.prediction.results import PredictionResults
from diffs_mixed.prediction.transfer import TransferResults
from diffs_mixed.report.two_steps import MembershipResults, OutcomeComparison

__version__ = version("diffs_mixed")

__all__ = [
    "BootstrapResults",
    "HomogeneityTest",
    "MembershipResults",
    "MixedTransferModel",
    "MixedTransferResults",
    "MultiOutcomeResults",
    "MultiOutcomeTransfer",
    "OutcomeComparison",
    "PredictionResults",
    "TransferResults",
    "datasets",
    "exceptions",
    "load",
    "mixed_transfer",
]
