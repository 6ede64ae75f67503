"""From a model's rows and the options to a fit: which reduction, which search, which errors."""

from dataclasses import replace
from functools import partial

from diffs_mixed.base.options import FitOptions, known_covariance
from diffs_mixed.base.parallel import tuned_numpy
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.exceptions import OptionError, StorageError
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.fitting.reductions import Reductions
from diffs_mixed.fitting.reweighting import fit_reweighted
from diffs_mixed.fitting.stages import Find, needs_products_by_domain
from diffs_mixed.methods.base import Grouping, Method, Problem
from diffs_mixed.methods.known import known_partition
from diffs_mixed.methods.registry import method_for
from diffs_mixed.reduce.assumptions import variance_model
from diffs_mixed.rows.reading import require_no_codes, with_dummies_absorbed
from diffs_mixed.rows.subgroups import labels_by_domain


def require_possible(options: FitOptions, timed: bool, membership: bool) -> Method:
    """The method, if the options suit the model's arguments. It needs no data."""
    method = method_for(options)
    method.require_terms(membership)
    if options.correlation is not None and not timed:
        raise OptionError(
            f"correlation={options.correlation!r} needs each row's time. Name that column as "
            "time= in mixed_transfer or from_formula."
        )
    return method


def run(spec: Encoding, reductions: Reductions, options: FitOptions) -> Fit:
    source = reductions.source
    method = require_possible(options, spec.time is not None, bool(source.layout.membership))
    if (options.n_subgroups or 0) > len(source.domains):
        raise OptionError(
            f"n_subgroups is {options.n_subgroups}, but there are only "
            f"{len(source.domains):,} domains. Ask for at most that many."
        )
    method.require_size(len(source.domains))
    cov_re = known_covariance(options.cov_re, source.layout.random)
    find: Find = method.find
    if options.subgroups is not None:
        find = partial(known_partition, labels_by_domain(options.subgroups, source))
    with tuned_numpy():
        if not options.robust:
            require_no_codes(source)
        reduction = reductions.get(needs_products_by_domain(options), options.robust)
        require_no_codes(source, reduction.rows)
        if options.subgroups is None and not (
            method.fits_one_subgroup or method.fits_domains_alone
        ):
            find = _beside_dummies(spec, reductions, options, method) or find
        variances = variance_model(reduction.basis, options.cov_structure, cov_re, options.scale)
        problem = Problem(reduction.data, reduction.basis, variances, source.domains, options)
        return fit_reweighted(problem, reduction, find)


def _beside_dummies(
    spec: Encoding, reductions: Reductions, options: FitOptions, method: Method
) -> Find | None:
    """With a dummy for each domain among the global terms, search as under domain_effects.

    The search takes β as known, which a domain's own intercept is far from.
    """
    try:
        absorbed = with_dummies_absorbed(spec, reductions.source)
    except StorageError as error:
        raise StorageError(
            "A search beside a dummy for each domain needs the training rows. Fit them again with "
            "domain_effects=True in place of the dummies, which needs none later."
        ) from error
    if absorbed is None:
        return None
    inner = run(absorbed[0], Reductions(absorbed[1]), replace(options, cov_type="nonrobust"))
    found = inner.grouping
    grouping = Grouping(
        inner.labels,
        found.selection,
        sharing=found.sharing,
        penalized_params=found.penalized_params,
        converged=found.converged,
        probabilities=None if method.maximises_likelihood else inner.membership,
        doubt=found.doubt,
        notes=found.notes,
    )
    return lambda _: grouping
