"""The maximum that the method asks for: of given subgroups, of a given count, or of any."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np
import pandas as pd

from diffs_mixed.engine.accuracy import FINAL, ROUGH, Accuracy, accurate_maximum, rule_of
from diffs_mixed.engine.maximise import Maximum
from diffs_mixed.engine.params import Params
from diffs_mixed.engine.prior import starting_logits
from diffs_mixed.exceptions import IdentificationError
from diffs_mixed.fitting.glmm.problem import Glmm
from diffs_mixed.methods.base import (
    TOO_FEW_DOMAINS,
    Grouping,
    only_candidate,
    require_searchable_count,
)
from diffs_mixed.methods.registry import METHODS
from diffs_mixed.search import search
from diffs_mixed.search.splitting import Search, criterion, simplest, with_subgroups
from diffs_mixed.search.tuning import TUNING

_UNLABELLED = np.zeros(0, np.int64)  # the labels follow from the maximum


def given(glmm: Glmm, grouping: Grouping) -> Maximum:
    start = with_subgroups(glmm.pooled.parameters, [0] * (grouping.labels.max() + 1))
    rough = accurate_maximum(glmm.responses, start, ROUGH, grouping.labels)
    return accurate_maximum(rule_of(rough), rough.parameters, FINAL, grouping.labels)


def found(glmm: Glmm) -> tuple[Maximum, Grouping]:
    """A rough maximum, perhaps on a sample of the domains."""
    options, n_domains = glmm.options, glmm.responses.n_domains
    require_searchable_count(count := options.n_subgroups)
    if count == 1 or METHODS[options.method].fits_one_subgroup:
        return glmm.pooled, Grouping(_UNLABELLED, only_candidate(1, n_starts=1))
    if count is not None:
        return _of_count(glmm, count)
    if n_domains < TUNING.least_domains:
        return glmm.pooled, Grouping(
            _UNLABELLED, only_candidate(1, n_starts=1), notes=(TOO_FEW_DOMAINS,)
        )
    table = Search(glmm.pooled, patient=False)
    top = table.choose(_proposals(glmm))
    tops = {count: table.best(count) for count in sorted(table.table)}
    if glmm.sample.n_domains < n_domains:  # all of them can show a subgroup that the sample cannot
        counts = [k for k in tops if k >= top.parameters.count][:2]
        tops = {k: on_all(glmm, tops[k], ROUGH) for k in counts}
        top = simplest(tops.values())
    criteria = np.array([*map(criterion, tops.values())])
    selection = {
        "n_subgroups": [*tops],
        "criterion": criteria - criteria.min(),
        "chosen": [each is top for each in tops.values()],
        "n_domains": n_domains,
        "converged": [each.converged for each in tops.values()],
        "n_starts": [table.table[k].n_starts[0] for k in tops],
    }
    return top, Grouping(_UNLABELLED, pd.DataFrame(selection))


def on_all(glmm: Glmm, top: Maximum, accuracy: Accuracy = FINAL) -> Maximum:
    responses = replace(glmm.responses, level=rule_of(top).level)
    return accurate_maximum(responses, top.parameters, accuracy)


def _of_count(glmm: Glmm, count: int) -> tuple[Maximum, Grouping]:
    if count >= glmm.responses.n_domains:
        raise IdentificationError(
            f"A mixture of {count} subgroups needs more than {glmm.responses.n_domains} domains. "
            "Ask for fewer subgroups."
        )
    table = Search(glmm.pooled, patient=True, seed=glmm.options.seed)
    best, summits = table.reach(count), table.table[count]
    selection = {
        "n_subgroups": count,
        "criterion": [2 * (best.loglik - top.loglik) for top in summits.tops],
        "chosen": [top is best for top in summits.tops],
        "converged": [top.converged for top in summits.tops],
        "n_starts": summits.n_starts,
    }
    return best, Grouping(_UNLABELLED, pd.DataFrame(selection))


def _proposals(glmm: Glmm) -> Iterator[Params]:
    """The Gaussian search's, on the working response. It finds many subgroups at once, where one
    split at a time would gain nothing over the random effects."""
    one = glmm.pooled.parameters
    effects = glmm.responses.posterior(one).mean[0]
    problem = glmm.problem(one, np.zeros(glmm.responses.n_domains, np.int64), effects)
    with suppress(np.linalg.LinAlgError):
        evidence = problem.evidence
        mixture = search.search(evidence).last.choice.mixture
        if mixture.count > 2:
            proposed = mixture.params(evidence.beta_at(mixture.gamma))
            logits = starting_logits(mixture.shares, one.logits.shape[1])
            start = with_subgroups(one, [0] * mixture.count)
            yield replace(start, alpha=proposed.alpha, logits=logits, roots=proposed.roots)
