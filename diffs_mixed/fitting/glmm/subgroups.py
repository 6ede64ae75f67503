"""The maximum that the method asks for: of given subgroups, of a given count, or of any."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np
import pandas as pd

from diffs_mixed.base.typing import Array
from diffs_mixed.engine.accuracy import FINAL, ROUGH, Accuracy, accurate_maximum, rule_of
from diffs_mixed.engine.covariance import SHARED, Sharing
from diffs_mixed.engine.families.binomial import Binomial
from diffs_mixed.engine.families.two_part import AmountsAlone, TwoPart
from diffs_mixed.engine.maximise import Maximum
from diffs_mixed.engine.newton import in_range
from diffs_mixed.engine.params import Model, Params
from diffs_mixed.engine.prior import starting_logits
from diffs_mixed.engine.quadrature import Quadrature
from diffs_mixed.exceptions import IdentificationError
from diffs_mixed.fitting.glmm.problem import Glmm
from diffs_mixed.methods.base import (
    TOO_FEW_DOMAINS,
    Grouping,
    Note,
    only_candidate,
    require_searchable_count,
)
from diffs_mixed.methods.registry import METHODS
from diffs_mixed.search import search
from diffs_mixed.search.challenge import challenge, simplest
from diffs_mixed.search.clustered import allowing_for
from diffs_mixed.search.regrouping import off_the_boundary, with_subgroups
from diffs_mixed.search.rivals import Candidate, with_shapes
from diffs_mixed.search.splitting import Search
from diffs_mixed.search.tuning import TUNING

_UNLABELLED = np.zeros(0, np.int64)  # the labels follow from the maximum


def from_labels(glmm: Glmm, labels: Array, are_known: bool) -> Maximum:
    """A rough maximum, given the labels (M,) or of the mixture near them."""
    one, sizes = glmm.pooled.parameters, np.bincount(labels)
    start = off_the_boundary(with_subgroups(one, [0] * len(sizes)))
    top = accurate_maximum(glmm.responses, start, ROUGH, labels)
    if are_known:
        return top
    start = replace(top.parameters, logits=starting_logits(sizes, one.logits.shape[1]))
    return accurate_maximum(rule_of(top), start, ROUGH)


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
    return _by_parts(glmm) if isinstance(glmm.family, TwoPart) else _of_any_count(glmm)


def _by_parts(glmm: Glmm) -> tuple[Maximum, Grouping]:
    """Domains may differ in their chance of a zero for causes that η lacks, and subgroups would
    stand in for those. So the amounts decide, unless a model of the zeros alone shows more."""
    whole, model = glmm.responses, glmm.responses.model
    top, grouping = _of_any_count(
        replace(glmm, responses=replace(whole, family=AmountsAlone("log", shift=glmm.family.shift)))
    )
    rows = replace(whole.rows, y=1.0 * (whole.rows.y > 0), offset=0 * whole.rows.offset)
    model = Model(replace(model.variances, scale=1.0), model.structure, SHARED)
    zeros = replace(whole, family=Binomial("logit"), rows=rows, model=model, unit=1.0)
    if _of_any_count(replace(glmm, responses=zeros))[0].parameters.count > top.parameters.count:
        return _of_any_count(glmm)
    both = replace(rule_of(top), family=glmm.family)
    return accurate_maximum(both, replace(top.parameters, n_held=0), ROUGH), grouping


def _of_any_count(glmm: Glmm) -> tuple[Maximum, Grouping]:
    n_domains = glmm.responses.n_domains
    table = Search(glmm.pooled, patient=False)
    count = table.choose(_proposals(glmm)).parameters.count
    tops = {k: table.best(k) for k in sorted(table.table)}
    notes: tuple[Note, ...] = ()
    if (clusters := [codes[glmm.sampled] for codes in glmm.clusters]) and count > 1:
        top = allowing_for(clusters, tops[1], tops[count])
        if top.parameters.count < count:
            notes, count = (_clustered_note(count),), top.parameters.count
            tops[count] = top
    chosen = with_shapes(tops[count], _unequal_variances(glmm))
    is_sample = glmm.sample.n_domains < n_domains
    if is_sample and not clusters and chosen.top is tops[count] and count + 1 in tops:
        # All of them can show a subgroup that the sample cannot.
        leader = on_all(glmm, tops[count], ROUGH)
        more = challenge(_whole(glmm, tops[count + 1]), tops[count + 1].parameters, leader)
        assert more is not None
        tops = {count: leader, count + 1: more}
        chosen = Candidate(leader)
        if simplest(tops.values()) is more:
            chosen = with_shapes(more, _unequal_variances(glmm))
    rows = {k: Candidate(top) for k, top in tops.items()} | {chosen.count: chosen}
    rows = dict(sorted(rows.items()))
    lowest = min(row.criterion for row in rows.values())
    selection = [
        {
            "n_subgroups": k,
            "criterion": row.criterion - lowest,
            "chosen": row is chosen,
            "n_domains": rule_of(row.top).n_domains,
            "converged": row.top.converged,
            **row.top.likelihood.space.model.sharing._asdict(),
            "skewed": row.skewed is not None,
            "n_starts": table.table[k].n_starts[0] if k in table.table else 1,
        }
        for k, row in rows.items()
    ]
    sharing = chosen.top.likelihood.space.model.sharing
    return chosen.top, Grouping(_UNLABELLED, pd.DataFrame(selection), sharing=sharing, notes=notes)


def _clustered_note(count: int) -> Note:
    return Note(
        f"Independent domains would support {count} subgroups, but much of that evidence comes "
        "from a few clusters, so fewer were taken."
    )


def criterion_near(glmm: Glmm, labels: Array, are_known: bool) -> float:
    """Of another family's subgroups (M,). A σ for each may stand for that family's skewness."""
    tops = [top := from_labels(glmm, labels, are_known)]
    if glmm.family.has_scale:
        model = glmm.responses.model._replace(sharing=_unequal_variances(glmm))
        unequal = replace(rule_of(top), model=model)
        tops.append(accurate_maximum(unequal, top.parameters, ROUGH, top.likelihood.labels))
    return min(map(glmm.criterion, tops))


def _unequal_variances(glmm: Glmm) -> Sharing:
    """Those that the options leave to the default method, and the subgroups can have."""
    options, (variances, _, sharing) = glmm.options, glmm.responses.model
    if METHODS[options.method].chooses_options:
        if options.re_var == "auto" and variances.psi is None:
            sharing = sharing._replace(re_var="proportional")
        if options.resid_var == "auto" and variances.scale is None:
            sharing = sharing._replace(resid_var="subgroup")
    return sharing


def on_all(glmm: Glmm, top: Maximum, accuracy: Accuracy = FINAL) -> Maximum:
    return accurate_maximum(_whole(glmm, top), top.parameters, accuracy, top.likelihood.labels)


def _whole(glmm: Glmm, top: Maximum) -> Quadrature:
    return replace(rule_of(top), rows=glmm.responses.rows, terms=glmm.responses.terms)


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
    split at a time would gain nothing over the random effects; and it tries membership terms
    without their global effect, which may have taken the subgroups' credit."""
    one = glmm.pooled.parameters
    effects = glmm.responses.posterior(one).mean[0]
    problem = glmm.problem(one, np.zeros(glmm.responses.n_domains, np.int64), effects)
    mixture = in_range(lambda: search.search(problem.evidence).last.choice.mixture)
    if mixture is not None and mixture.count > 1:
        proposed = mixture.params(problem.evidence.beta_at(mixture.gamma), problem.data.terms)
        yield replace(proposed, shape=one.shape, n_held=one.n_held)
