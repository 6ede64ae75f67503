"""The cases of trajectory studies and panels."""

from collections.abc import Iterator

from benchmarks import real_data
from benchmarks.speed import peers
from benchmarks.speed.cases import POOLED, Row, ours, seconds
from benchmarks.speed.cases import panel as simulated
from diffs_mixed import mixed_transfer
from tests.longitudinal import cohort, panel


def paquid() -> Iterator[Row]:
    data = real_data.table("grouped/paquid.csv", "normMMSE").rename(columns={"ID": "domain"})
    data, formula = data[["domain", "normMMSE", "CEP", "age65"]], real_data.PAQUID_FORMULA
    terms = "age65 + I(age65^2)"
    for count in 2, 3:
        time = ours(formula, data, method="mixture", n_subgroups=count, family="gaussian")
        printed = peers.in_r(
            "flexmix", data, f"normMMSE ~ CEP + {terms} | domain", str(count), f"~ {terms}"
        )
        yield f"paquid, mixture of {count}", time, "flexmix, one start", printed and printed[0], ""
    results = mixed_transfer(formula, data, groups="domain", family="gaussian")
    time = ours(formula, data, family="gaussian")
    for call, job in {
        "homogeneity_test()": results.homogeneity_test,
        "compare_counts([2], 199)": lambda: results.compare_counts([2], 199),
    }.items():
        yield f"paquid, `{call}`", seconds(job, 1), "the default fit", time, "199 draws"


def subjects() -> Iterator[Row]:
    data, formula = cohort(size=350_000, gap=7), "y ~ x | t"
    default = ours(formula, data, 3)
    for name, options in {
        "mixture": {"method": "mixture", "n_subgroups": 2, "membership": "w"},
        "AR(1)": {"time": "wave", "correlation": "ar1"},
        "robust": {"robust": True},
    }.items():
        yield (
            f"350,000 subjects, {name}",
            ours(formula, data, 3, **options),
            "the default",
            default,
            "",
        )


def panels() -> Iterator[Row]:
    from linearmodels import PanelOLS

    truth = simulated(1000, serial_correlation=0.6)
    whole = truth.data.assign(t=truth.data.groupby("domain").cumcount())
    options = {"time": "t", "correlation": "ar1"}
    for work, data in {
        "1,000 domains, AR(1)": whole,
        "The same, 10% of rows missing": whole.sample(frac=0.9, random_state=0).sort_index(),
    }.items():
        rho = mixed_transfer(truth.formula, data, groups="domain", **options).rho
        printed = peers.in_r("nlme", data, POOLED)
        remark = f"ρ {rho:.3f}; nlme's {printed[1]:.3f}" if printed else ""
        yield work, ours(truth.formula, data, **options), "nlme", printed and printed[0], remark

    data = panel(size=100_000, length=15)
    indexed = data.set_index(["domain", "year"])
    peer = seconds(
        lambda: PanelOLS(indexed["y"], indexed[["v", "x"]], entity_effects=True).fit().std_errors, 2
    )
    yield (
        "100,000 domains, `domain_effects`",
        ours("y ~ v | x | 0", data, domain_effects=True),
        "`PanelOLS`",
        peer,
        "",
    )
