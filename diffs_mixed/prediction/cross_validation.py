"""Cross-validation of transfer: hold out domains, show a few rows of each and score the rest."""

from dataclasses import replace

import numpy as np
import pandas as pd

from diffs_mixed.base.arguments import whole_number
from diffs_mixed.base.options import FitOptions, checked_options
from diffs_mixed.base.parallel import progress, tuned_numpy
from diffs_mixed.base.typing import Array
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.engine.reduced import some_domains
from diffs_mixed.exceptions import IdentificationError, InputError, OptionError
from diffs_mixed.fitting.driver import run
from diffs_mixed.fitting.fit import Fit
from diffs_mixed.fitting.glmm.response import coded
from diffs_mixed.fitting.plan import Plan
from diffs_mixed.fitting.reductions import Reductions, reduction_of, with_terms
from diffs_mixed.inference.coefficients import Coefficients
from diffs_mixed.prediction.assignment import place
from diffs_mixed.prediction.glmm import placement
from diffs_mixed.prediction.glmm.predictor import FamilyPredictor, measured
from diffs_mixed.prediction.predictor import Predictor
from diffs_mixed.prediction.results import PredictionResults
from diffs_mixed.reduce.reduction import as_summaries, orthonormal_reduction
from diffs_mixed.rows.memory import MemoryRows
from diffs_mixed.rows.source import Rows
from diffs_mixed.search.order import canonical_order


def cross_validate(
    fit: Fit, spec: Encoding, rows: Rows, n_rows: int, n_folds: int, seed: int
) -> pd.DataFrame:
    n_rows, n_folds = whole_number("n_rows", n_rows, 0), whole_number("n_folds", n_folds, 2)
    n_domains, rng = len(fit.labels), np.random.default_rng(whole_number("seed", seed, 0))
    if not isinstance(rows, MemoryRows):
        raise OptionError(
            "cross_validate needs the rows in memory. Fit a pandas frame again; in place of a Dask "
            "frame, it may hold a sample of the domains."
        )
    if n_folds > n_domains:
        raise OptionError(f"n_folds is {n_folds}, but there are only {n_domains} domains.")
    folds = np.argsort(rng.permutation(canonical_order(fit.problem.evidence, n_domains))) % n_folds
    codes = rows.domain_codes
    shown = pd.Series(rng.random(len(codes))).groupby(codes).rank().to_numpy() <= n_rows
    if not (scored := ~shown & (codes >= 0)).any():
        raise OptionError(
            f"No domain has more than n_rows={n_rows} rows, so none is left to score."
        )
    if fit.problem.options.family == "ordinal":
        is_known = _in_several_folds(rows, folds)
        shown, scored = shown & is_known, scored & is_known
    rivals, parts = _rivals(fit), []
    with progress("Cross-validating", n_folds, "fold") as bar, tuned_numpy():
        for fold in np.unique(folds[codes[scored]]):
            held, kept = folds[codes] == fold, np.flatnonzero(folds != fold)
            try:
                training = _training(fit, rows.only(~held), kept)
                fits = [_fitted(spec, training, options) for options in rivals.values()]
            except (IdentificationError, InputError) as error:
                raise IdentificationError(
                    f"Without the domains of one fold the model cannot be fitted. {error}"
                ) from error
            test = rows.only(held & shown), rows.only(held & scored)
            score = _score if fit.generalized is None else _log_losses
            parts.append(
                [score(each, own, *(part.encoded_by(own) for part in test)) for own, each in fits]
            )
            bar.update()
    domains = np.concatenate([codes[scored & (folds[codes] == f)] for f in range(n_folds)])
    table = _table if fit.generalized is None else _loss_table
    return table(np.concatenate(parts, axis=2), domains, list(rivals))


def _fitted(spec: Encoding, training: Reductions, options: FitOptions) -> tuple[Encoding, Fit]:
    """The effects of other levels are estimated again, without the domains that are held out."""
    if not spec.levels.has_offset:
        return spec, Plan(spec, training, options).fit()
    levels = replace(spec.levels.pinned(), clusters=())
    plan, fit = run(replace(spec, levels=levels, tries_membership=False), training, options)
    return plan.spec, fit


def _in_several_folds(rows: MemoryRows, folds: Array) -> Array:
    """For each row of the frame. A fit to the other folds cannot predict a category they lack."""
    is_used = rows.domain_codes >= 0
    by_category = pd.Series(folds[rows.domain_codes[is_used]]).groupby(rows.encoded().response)
    is_known = np.zeros(len(is_used), bool)
    is_known[is_used] = by_category.transform("nunique") > 1
    return is_known


def _rivals(fit: Fit) -> dict[str, FitOptions]:
    options = fit.problem.options
    if options.subgroups is not None:
        labels = dict(zip(fit.problem.domains, fit.names.take(fit.labels), strict=True))
        options = replace(options, subgroups=labels)
    one = options.as_dict() | {"method": "gls", "n_subgroups": None, "subgroups": None}
    one |= {"re_var": "auto", "resid_var": "domain" if options.resid_var == "domain" else "auto"}
    pooled = one | {
        "cov_re": 0.0,
        "cov_structure": "auto",
        "scale": None,
        "resid_var": "auto",
        "correlation": None,
        "domain_means": False,
    }
    simplest = "ols" if fit.generalized is None else "glm"
    return {"fit": options, "gls": checked_options(one), simplest: checked_options(pooled)}


def _training(fit: Fit, rows: MemoryRows, kept: Array) -> Reductions:
    """From the fit's summaries of the domains `kept`, where those do not depend on the others."""
    held = None
    if (
        fit.serial is None
        and fit.generalized is None
        and fit.shared_effects is None
        and fit.outliers is None
        and fit.problem.data.within_by_domain is not None
    ):
        whole = reduction_of(fit, rows)
        summaries = as_summaries(some_domains(whole.data, kept), rows.domains)
        basis, data = orthonormal_reduction(summaries, rows.layout, whole.basis.transform)
        if rows.layout.membership:
            basis, data = with_terms(basis, data, rows.membership_columns().to_numpy().T)
        sums = whole.residual_sums[kept] * (whole.basis.unit / basis.unit) ** 2
        held = whole._replace(basis=basis, data=data, residual_sums=sums)
    return Reductions(rows, held)


def _score(fit: Fit, spec: Encoding, shown: MemoryRows, scored: MemoryRows) -> Array:
    """(3, n) each scored row's weight, squared error, and whether its interval holds it."""
    predictor = Predictor.of(Coefficients(fit), spec, scored)
    if shown.nobs:
        predictor = predictor.including(place(fit, shown, "likelihood")[0], scored)
    level = "domain" if shown.nobs else "population"
    prediction, rows = PredictionResults(predictor, None, level, None, None), scored.encoded()
    y, (low, high) = rows.design[:, -1] + rows.offset, prediction.conf_int(obs=True).T
    return np.array([rows.weights, (y - prediction.predicted_mean) ** 2, (low <= y) & (y <= high)])


def _log_losses(fit: Fit, spec: Encoding, shown: MemoryRows, scored: MemoryRows) -> Array:
    """(2, n) each scored row's trials, or 1, and minus the log of their predicted chance."""
    predictor, rows = FamilyPredictor.of(fit, spec, scored), scored.encoded()
    if shown.nobs:
        predictor = predictor.including(placement.place(fit, shown), scored)
    batches = predictor.batches(rows, "domain" if shown.nobs else "population")

    def losses(y: Array) -> Array:
        return -measured(batches, lambda batch: batch.law.log_density(y[batch.at]), y.shape)

    assert rows.response is not None
    y, ones = rows.response.astype(float), np.ones(scored.nobs)
    if rows.trials is None:
        return np.array([ones, losses(coded(predictor.family, y, spec.layout.response))])
    return np.array([rows.trials, y * losses(ones) + (rows.trials - y) * losses(0 * ones)])


def _loss_table(scores: Array, domains: Array, names: list[str]) -> pd.DataFrame:
    """From scores (3 fits, 2, n). Domains are the units."""
    (sizes, losses), domains = scores.swapaxes(0, 1), pd.factorize(domains)[0]
    means, count = losses.sum(axis=1) / sizes[0].sum(), domains.max() + 1
    parts = np.array([np.bincount(domains, row) for row in losses - means[:, None] * sizes])
    parts *= np.sqrt(count / max(count - 1, 1)) / sizes[0].sum()
    columns = {
        "log_loss": means,
        "log_loss_se": np.linalg.norm(parts, axis=1),
        "difference_se": np.linalg.norm(parts - parts[0], axis=1),
    }
    return pd.DataFrame(columns, names)


def _table(scores: Array, domains: Array, names: list[str]) -> pd.DataFrame:
    """From scores (3 fits, 3, n), on the rows that every fit predicts. Domains are the units."""
    usable = np.isfinite(scores).all(axis=(0, 1))
    weights, squares, covered = scores[..., usable].swapaxes(0, 1)
    shares, domains = weights / weights[0].sum(), pd.factorize(domains[usable])[0]
    mse, size = (shares * squares).sum(axis=1), domains.max() + 1
    by_domain = np.array([np.bincount(domains, row) for row in shares * (squares - mse[:, None])])
    # By the delta method, each domain's part in the root mean square.
    parts = by_domain / (2 * np.sqrt(mse))[:, None] * np.sqrt(size / max(size - 1, 1))
    columns = {
        "rmse": np.sqrt(mse),
        "rmse_se": np.linalg.norm(parts, axis=1),
        "difference_se": np.linalg.norm(parts - parts[0], axis=1),
        "coverage": covered.mean(axis=1),
    }
    return pd.DataFrame(columns, names)
