"""method="mixture": the Gaussian mixture by maximum likelihood, as lcmm's hlme fits it."""

import numpy as np
import pandas as pd

from diffs_mixed.engine import covariance
from diffs_mixed.engine.covariance import Sharing
from diffs_mixed.engine.maximise import require_size
from diffs_mixed.engine.params import Model
from diffs_mixed.engine.reduced import Reduced
from diffs_mixed.exceptions import IdentificationError
from diffs_mixed.methods import diffs
from diffs_mixed.methods.base import Grouping, Note, Problem, require_searchable_count
from diffs_mixed.search import race
from diffs_mixed.search.evidence import Evidence
from diffs_mixed.search.search import opening_structure, pooled_start, search
from diffs_mixed.search.starts import Summit, maxima
from diffs_mixed.search.tuning import TUNING


def find(problem: Problem) -> Grouping:
    options, sharing = problem.options, problem.sharing()
    require_searchable_count(options.n_subgroups)
    # The smallest model that the searches could end with.
    spare = problem.data.n_domains - (options.n_subgroups or TUNING.most_subgroups)
    least = problem.variances.settled_structure(spare) or covariance.ISOTROPIC
    require_size(problem.data, Model(problem.variances, least, sharing), options.n_subgroups or 1)
    count, notes = (options.n_subgroups, ()) if options.n_subgroups else _default_count(problem)
    if count > 1 and count >= problem.data.n_domains:
        raise IdentificationError(
            f"A mixture of {count} subgroups needs more than {problem.data.n_domains} domains. "
            "Ask for fewer subgroups."
        )
    summits = best_maxima(problem.data, problem.evidence, count, sharing, options.seed)
    best = summits[0].top
    selection = pd.DataFrame(
        {
            "n_subgroups": count,
            "criterion": [2 * (best.loglik - summit.top.loglik) for summit in summits],
            "chosen": [summit.top is best for summit in summits],
            "converged": [summit.top.converged for summit in summits],
            "n_starts": [summit.n_starts for summit in summits],
        }
    )
    start = best.likelihood.space.model, best.parameters
    return Grouping(np.zeros(0, np.int64), selection, start=start, notes=notes)


def _default_count(problem: Problem) -> tuple[int, tuple[Note, ...]]:
    default = diffs.find(problem)
    count = int(default.labels.max()) + 1
    text = f"The count of {count} is the default method's; compare_counts() weighs others."
    if (sharing := default.sharing) is not None and sharing != problem.sharing():
        text += (
            f" That method chose re_var={sharing.re_var!r} and resid_var={sharing.resid_var!r}; "
            "pass them to let the mixture's variances differ too."
        )
    return count, (Note(text),)


def best_maxima(
    data: Reduced, evidence: Evidence, count: int, sharing: Sharing, seed: int, patient: bool = True
) -> list[Summit]:
    variances = evidence.variances
    settled = variances.settled_structure(data.n_domains - count)
    if count == 1 and settled:
        found = race.refine(evidence, [pooled_start(evidence, opening_structure(evidence))])[0]
    else:
        found = search(evidence, count).last.plain[count]
    structure = settled or found.structure.final
    return maxima(data, evidence, Model(variances, structure, sharing), found, seed, patient)
