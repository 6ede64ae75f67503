"""Held-out error on real data, beside three peers: python -m benchmarks.real_transfer

Domains are split into five folds. Each held-out domain shows three random rows, and the rest are
scored. benchmarks/README.md says where to get the data.
"""

import argparse
import warnings
from collections.abc import Iterator

import numpy as np
import pandas as pd
import patsy
import statsmodels.api as sm
from sklearn.ensemble import HistGradientBoostingRegressor

from benchmarks import real_data
from diffs_mixed import datasets, mixed_transfer

SHOWN, FOLDS, REPEATS = 3, 5, 3
FILES = {
    "Chem97": ("grouped/Chem97.csv", "score ~ 1 | gcsecnt", "school"),
    "Exam": ("grouped/Exam.csv", "normexam ~ sex | standLRT", "school"),
    "paquid": ("grouped/paquid.csv", "normMMSE ~ CEP | age65", "ID"),
    "ChickWeight": ("grouped/ChickWeight.csv", "weight ~ 1 | Time", "Chick"),
    "Milk": ("grouped/Milk.csv", "protein ~ Diet | Time", "Cow"),
    "Produc": ("grouped/Produc.csv", "lgsp ~ unemp | center(lemp)", "state"),
    "Democracy": ("democracy.csv", "dem ~ lag_income | I(year / 10 - 198)", "code"),
}


def data_sets() -> Iterator[tuple[str, pd.DataFrame, str, str]]:
    yield "Fertility", datasets.load_fertility().dropna(), "fertility ~ 1 | decade", "country"
    try:
        for name, (file, formula, groups) in FILES.items():
            yield name, real_data.table(file, formula.split()[0]), formula, groups
        # Every tenth year, or MixedLM would take minutes.
        yield "NOAA", real_data.noaa().query("year % 10 == 0"), real_data.NOAA_FORMULA, "division"
    except real_data.DataMissing as reason:
        print(f"The rest are skipped: {reason}.")


def mixedlm(y, X, Z, codes, train, shown) -> np.ndarray:
    """With each held-out domain's best linear predictor."""
    model = sm.MixedLM(y[train], X[train], codes[train], Z[train])
    # Its default optimiser stops far from the maximum on NOAA.
    fits = model.fit(), model.fit(method="powell")
    fit = max(fits, key=lambda each: each.llf)
    predicted, psi = X @ fit.fe_params, np.asarray(fit.cov_re)
    for code in np.unique(codes[shown]):
        own = codes == code
        R, resid = Z[own & shown], (y - predicted)[own & shown]
        effects = psi @ R.T @ np.linalg.solve(R @ psi @ R.T + fit.scale * np.eye(len(R)), resid)
        predicted[own] += Z[own] @ effects
    return predicted


def boosting(y, X, codes, train, shown) -> np.ndarray:
    """Plus the domain's mean residual in the shown rows, shrunk as a random intercept is."""
    predicted = HistGradientBoostingRegressor(random_state=0).fit(X[train], y[train]).predict(X)
    resid = pd.Series(y - predicted)
    by_domain = resid[train].groupby(codes[train])
    noise = by_domain.var().mean()
    spread = max(by_domain.mean().var() - (noise / by_domain.size()).mean(), 1e-9 * noise)
    seen = resid[shown].groupby(codes[shown])
    return predicted + (seen.sum() / (seen.size() + noise / spread)).reindex(codes).to_numpy()


def errors(data: pd.DataFrame, formula: str, groups: str) -> np.ndarray:
    """Mean squared errors of this package, MixedLM, pooled least squares and boosting."""
    y, X = map(np.asarray, patsy.dmatrices(formula.replace("|", "+"), data))
    y, Z = y[:, 0], np.asarray(patsy.dmatrix(formula.split("|")[1], data))
    rng, (codes, names), squares = np.random.default_rng(0), pd.factorize(data[groups]), []
    for _ in range(REPEATS):
        fold = (rng.permutation(len(names)) % FOLDS)[codes]
        first = pd.Series(rng.random(len(data))).groupby(codes).rank().to_numpy() <= SHOWN
        for k in range(FOLDS):
            train, shown, scored = fold != k, (fold == k) & first, (fold == k) & ~first
            placed = mixed_transfer(
                formula, data[train], groups=groups, family="gaussian"
            ).transfer(data[shown])
            peers = [
                mixedlm(y, X, Z, codes, train, shown),
                X @ np.linalg.lstsq(X[train], y[train], rcond=None)[0],
                boosting(y, X, codes, train, shown),
            ]
            predictions = np.vstack([placed.predict(data[scored]), np.array(peers)[:, scored]])
            squares.append((predictions - y[scored]) ** 2)
    return np.hstack(squares).mean(axis=1)


def main() -> None:
    argparse.ArgumentParser(description=__doc__).parse_args()
    warnings.simplefilter("ignore")
    print("| Data | This package | MixedLM | Pooled least squares | Boosting with an offset |")
    print("|---|--:|--:|--:|--:|")
    for name, data, formula, groups in data_sets():
        ours, *peers = errors(data.reset_index(drop=True), formula, groups)
        cells = (f"{peer:.4g} ({peer / ours - 1:+.1%})" for peer in peers)
        print(f"| {name} | {ours:.4g} |", " | ".join(cells), "|", flush=True)


if __name__ == "__main__":
    main()
