import io
import runpy
import subprocess
import sys
from dataclasses import replace
from pathlib import Path
from xml.etree import ElementTree

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from matplotlib.colors import to_hex
from scipy.stats import chi2

from diffs_mixed import mixed_transfer
from diffs_mixed.datasets import simulate
from diffs_mixed.engine.differences import MOST_DOMAINS_FOR_ALL_PAIRS
from diffs_mixed.exceptions import InputError, InputTypeError, MissingExtraError
from diffs_mixed.report.plots import palette, plot_selection
from diffs_mixed.report.plots.sampling import sample_domains, sample_pairs

PLOTS = ["plot_delta", "plot_subgroups", "plot_diagnostics", "plot_selection", "plot_map"]


@pytest.fixture(autouse=True)
def headless():
    plt.switch_backend("Agg")
    yield
    plt.close("all")


def fit_known(**design):
    truth = simulate(**design)
    subgroups = truth.subgroups.to_dict()
    return mixed_transfer(truth.formula, truth.data, groups="domain", subgroups=subgroups)


@pytest.fixture(scope="module")
def found():
    truth = simulate(n_domains=18, gap=10)
    return mixed_transfer(truth.formula, truth.data, groups="domain")


@pytest.fixture(scope="module")
def large():
    return fit_known(n_domains=MOST_DOMAINS_FOR_ALL_PAIRS + 500, n_rows=5, shares=[1000, 500, 1])


@pytest.fixture(scope="module")
def ragged():
    return fit_known(n_domains=30, n_rows=(1, 8))


def places(results):
    domains = results.subgroups.index
    steps = np.linspace(0, 1, len(domains))
    return pd.DataFrame({"longitude": -120 + 50 * steps, "latitude": 30 + 15 * steps**2}, domains)


def draw(results, name):
    return results.plot_map(places(results)) if name == "plot_map" else getattr(results, name)()


def caption(figure):
    return " ".join(figure.get_supxlabel().split())


def tagged(axes, gid):
    return [artist for artist in axes.get_children() if artist.get_gid() == gid]


def line(axes, label):
    (match,) = (line for line in axes.lines if line.get_label() == label)
    return match.get_xydata()


def colours(collections):
    return [to_hex(points.get_facecolor()[0]) for points in collections]


def sorted_rows(values):
    return np.array(sorted(np.asarray(values).tolist()))


def rendered_text(figure):
    """Each run of text in an SVG of the figure; a formula would be split into glyphs."""
    image = io.BytesIO()
    with plt.rc_context({"svg.fonttype": "none"}):
        figure.savefig(image, format="svg")
    return [node.text for node in ElementTree.fromstring(image.getvalue()).iterfind(".//{*}text")]


def with_selection(results, **columns):
    grouping = replace(results._fit.grouping, selection=pd.DataFrame(columns))
    return plot_selection(replace(results._fit, grouping=grouping))


@pytest.mark.parametrize("name", PLOTS)
def test_each_plot_is_one_open_figure_that_saves(found, name):
    plt.close("all")
    figure, image = draw(found, name), io.BytesIO()
    figure.savefig(image, dpi=30)
    assert plt.get_fignums() == [figure.number]
    assert image.getvalue().startswith(b"\x89PNG")
    assert "sample" not in caption(figure)


@pytest.mark.parametrize(("backend", "n_open"), [("inline", 0), ("qtagg", 1)])
def test_a_figure_that_a_notebook_has_shown_is_not_shown_again(found, monkeypatch, backend, n_open):
    figure = found.plot_selection()
    monkeypatch.setattr(plt, "get_backend", lambda: backend)
    assert figure._repr_mimebundle_(include=None, exclude=None) == {}
    assert len(plt.get_fignums()) == n_open


def test_a_subgroup_has_one_colour_in_every_plot(found):
    expected = [to_hex(colour) for colour in palette.COLOURS[: found.n_subgroups]]
    heat, plane, chart = (draw(found, name) for name in (*PLOTS[:2], "plot_map"))
    assert [to_hex(bar.get_facecolor()) for bar in heat.axes[0].patches] == expected * 2
    assert colours(tagged(plane.axes[0], "domains")) == expected
    assert colours(chart.axes[0].collections) == expected
    for figure in heat, plane, chart:
        assert [to_hex(key.get_color()) for key in figure.legends[0].legend_handles] == expected


def test_forty_subgroups_have_forty_symbols_and_a_legend_inside_the_figure():
    figure = draw(fit_known(n_domains=120, n_subgroups=40, n_rows=6), "plot_map")
    figure.draw_without_rendering()
    (legend,) = figure.legends
    assert len({(key.get_color(), key.get_marker()) for key in legend.legend_handles}) == 40
    box = legend.get_window_extent()
    assert figure.bbox.contains(*box.p0) and figure.bbox.contains(*box.p1)
    assert not box.overlaps(figure.axes[0].bbox)


def test_symbols_repeat_for_very_many_subgroups_and_no_domain_is_lost():
    figure = fit_known(n_domains=210, n_subgroups=70, n_rows=6).plot_subgroups()
    assert sum(len(points.get_offsets()) for points in tagged(figure.axes[0], "domains")) == 210
    assert "Symbols repeat after the first 64 of 70" in caption(figure)


def test_delta_is_the_matrix_ordered_by_subgroup_with_the_threshold_marked(found):
    axes, bar = found.plot_delta().axes
    order = [int(label.get_text()) for label in axes.get_yticklabels()]
    assert found.subgroups[order].is_monotonic_increasing
    np.testing.assert_allclose(axes.images[0].get_array(), found.delta.loc[order, order])
    limit = chi2.isf(0.001, 2)
    assert axes.images[0].norm(limit) == pytest.approx(0.5)
    assert bar.lines[0].get_ydata()[0] == pytest.approx(limit)


def test_pairs_that_lack_rank_keep_their_pvalue_or_are_masked(ragged):
    figure = ragged.plot_delta()
    order = np.argsort([int(label.get_text()) for label in figure.axes[0].get_yticklabels()])
    image = figure.axes[0].images[0].get_array().filled(np.nan)[np.ix_(order, order)]
    pairs = ragged.pairwise_tests()
    assert set(pairs["df"]) == {0, 1, 2}
    np.testing.assert_allclose(chi2.sf(image[np.triu_indices(30, 1)], 2), pairs["pvalue"])
    assert "same p-value" in caption(figure) and "Grey pairs" in caption(figure)


@pytest.mark.parametrize(
    ("name", "note"),
    [
        ("plot_delta", "A sample of 400 of 10,500 domains."),
        ("plot_subgroups", "A sample of 3,000 of 10,500 domains."),
        ("plot_diagnostics", "A sample of 50,000 of"),
        ("plot_map", "A sample of 10,000 of 10,500 domains."),
    ],
)
def test_large_fits_are_sampled_and_say_so(large, name, note):
    assert note in caption(draw(large, name))


def test_a_sample_keeps_a_rare_subgroup_whole(large):
    parts = sample_domains(large._fit, 400)
    assert len(np.unique(np.concatenate(parts))) == 400
    assert len(parts[2]) == (large.subgroups == 3).sum() < 20
    assert sum(map(len, sample_domains(large._fit, 2))) == 2


@pytest.mark.parametrize("within", [True, False])
def test_sampled_pairs_are_distinct_and_of_their_kind(large, within):
    first, second, _ = sample_pairs(large._fit, 2000, within)
    labels = large.subgroups.to_numpy()
    assert ((labels[first] == labels[second]) == within).all()
    assert len({frozenset(pair) for pair in zip(first, second, strict=True)}) == 2000
    assert (first != second).all()


def test_two_terms_give_own_estimates_centres_and_ellipses(found):
    (axes,) = found.plot_subgroups().axes
    precision = np.linalg.inv(found.cov_re)
    for k, alpha in enumerate(found.alpha.to_numpy()):
        own = found.domain_params[found.subgroups == k + 1]
        points = tagged(axes, "domains")[k].get_offsets()
        np.testing.assert_allclose(sorted_rows(points), sorted_rows(own))
        np.testing.assert_allclose(tagged(axes, "alpha")[2 * k].get_offsets(), [alpha])
        ring = tagged(axes, "spread")[k].get_xydata()[:-1] - alpha
        np.testing.assert_allclose((ring @ precision * ring).sum(axis=1), chi2.ppf(0.95, 2))


@pytest.mark.parametrize("q", [1, 10])
def test_other_counts_of_terms_give_a_panel_each(q):
    results = fit_known(n_domains=20, n_subgroups=2, n_heterogeneous=q)
    panels = results.plot_subgroups().axes
    assert [axes.get_xlabel() for axes in panels] == list(results.alpha)
    for axes, term in zip(panels, results.alpha, strict=True):
        points = np.concatenate([part.get_offsets() for part in tagged(axes, "domains")])
        np.testing.assert_allclose(np.sort(points[:, 0]), np.sort(results.domain_params[term]))
        ends = np.array(tagged(axes, "spread")[0].get_segments())[..., 0]
        half = 1.959964 * np.sqrt(results.cov_re.loc[term, term])
        alpha = results.alpha[term].to_numpy()
        np.testing.assert_allclose(ends, np.c_[alpha - half, alpha + half], atol=1e-6)


def test_terms_choose_the_axes(found):
    (axes,) = found.plot_subgroups(["z1", "Intercept"]).axes
    assert (axes.get_xlabel(), axes.get_ylabel()) == ("z1", "Intercept")
    assert [axes.get_xlabel() for axes in found.plot_subgroups("z1").axes] == ["z1"]


@pytest.mark.parametrize("terms", [["x1"], []])
def test_wrong_terms_are_refused_with_the_choices(found, terms):
    with pytest.raises(InputError, match="Choose from 'Intercept', 'z1'"):
        found.plot_subgroups(terms)
    assert not plt.get_fignums()


def test_domains_of_one_row_are_left_out_and_counted(ragged):
    figure, n_single = ragged.plot_subgroups(), (ragged.domains["nobs"] == 1).sum()
    n_drawn = sum(len(points.get_offsets()) for points in tagged(figure.axes[0], "domains"))
    assert n_drawn == 30 - n_single
    assert f"what {n_single} domains cannot estimate" in caption(figure)


def test_diagnostics_show_every_pair_of_each_kind(found):
    histogram, quantiles = found.plot_diagnostics().axes
    pairs = found.pairwise_tests()
    for same, bars in zip([True, False], histogram.patches, strict=True):
        values = np.sort(pairs.loc[pairs["same_subgroup"] == same, "statistic"])
        expected = chi2.ppf((np.arange(len(values)) + 0.5) / len(values), 2)
        np.testing.assert_allclose(line(quantiles, bars.get_label()), np.c_[expected, values])
        shares, edges, _ = bars.get_data()
        assert shares.sum() == pytest.approx(1)
        assert shares[edges[:-1] >= edges[5]].sum() == pytest.approx((values >= edges[5]).mean())


def test_one_subgroup_has_no_pairs_between():
    figure = fit_known(n_domains=12, n_subgroups=1).plot_diagnostics()
    assert [bars.get_label() for bars in figure.axes[0].patches] == ["within subgroups"]
    assert caption(figure) == "There are no pairs between subgroups."


def test_selection_shows_the_table_of_the_fit(found):
    (axes,) = found.plot_selection().axes
    table = found.selection[["n_subgroups", "criterion"]]
    np.testing.assert_allclose(line(axes, "all 18 domains"), table)
    chosen = table[found.selection["chosen"]]
    np.testing.assert_allclose(line(axes, f"chosen: {found.n_subgroups}"), chosen)


def test_selection_keeps_samples_apart_and_marks_upper_bounds(found):
    figure = with_selection(
        found,
        n_subgroups=[1, 2, 2, 3],
        criterion=[900, 0, 7, 0],
        chosen=[False, False, False, True],
        n_domains=[9, 9, 18, 18],
        converged=[False, True, True, True],
    )
    (axes,) = figure.axes
    assert line(axes, "a sample of 9 domains").tolist() == [[1, 900], [2, 0]]
    assert line(axes, "all 18 domains").tolist() == [[2, 7], [3, 0]]
    assert line(axes, "stopped early: an upper bound").tolist() == [[1, 900]]
    assert "compare only along a line" in caption(figure)


def test_selection_joins_the_best_setting_of_each_count(found):
    figure = with_selection(
        found,
        n_subgroups=[18, 3, 3, 1],
        criterion=[np.inf, -4, -5, 2],
        chosen=[False, False, True, False],
    )
    assert line(figure.axes[0], "best for the count").tolist() == [[1, 2], [3, -5]]
    assert len(line(figure.axes[0], "other settings")) == 3
    assert "1 candidate with no value" in caption(figure)


def test_selection_without_a_criterion_says_so(ragged):
    (axes,) = ragged.plot_selection().axes
    assert not axes.lines
    assert "No counts were compared" in axes.texts[0].get_text()


def test_map_matches_by_label_in_an_index_or_a_column(found):
    table = places(found)
    stranger = pd.DataFrame({"longitude": [999.0], "latitude": [0.0]}, [99])
    repeated = pd.concat([table, table]).reset_index().iloc[::-1].reset_index(drop=True)
    for locations in pd.concat([stranger, table.iloc[::-1]]), repeated, repeated.convert_dtypes():
        (axes,) = found.plot_map(locations).axes
        assert len(axes.collections) == found.n_subgroups
        for k, points in enumerate(axes.collections, 1):
            expected = sorted_rows(table[found.subgroups == k])
            np.testing.assert_allclose(sorted_rows(points.get_offsets()), expected)


def test_map_matches_domains_of_two_columns():
    data = simulate(n_domains=6).data.eval("a = domain // 2").eval("b = domain % 2")
    results = mixed_transfer("y ~ x1", data, groups=["a", "b"], method="gls")
    (points,) = results.plot_map(places(results).reset_index()).axes[0].collections
    np.testing.assert_allclose(sorted_rows(points.get_offsets()), places(results))


def test_map_leaves_out_domains_with_no_place(found):
    figure = found.plot_map(places(found).iloc[2:].reindex(found.subgroups.index))
    assert sum(len(points.get_offsets()) for points in figure.axes[0].collections) == 16
    assert "2 domains with no place" in caption(figure)


@pytest.mark.parametrize(
    ("spoil", "error", "message"),
    [
        (lambda t: t.to_numpy(), InputTypeError, "must be a DataFrame"),
        (lambda t: t.rename(columns={"latitude": "lat"}), InputError, "'latitude'.*'lat'"),
        (lambda t: t.drop([4, 7]), InputError, "no row for 2 domains: 4, 7"),
        (lambda t: t.rename(index=str), InputError, "labels are '0'.*Text and numbers"),
        (lambda t: t.iloc[:0], InputError, "no row for 18 domains"),
        (lambda t: pd.concat([t, t.loc[[3]] + 1]), InputError, "more than one place for 3"),
        (lambda t: t.assign(latitude="31,5"), InputError, "'latitude'.*'31,5'"),
        (lambda t: t.assign(latitude=t["longitude"]), InputError, "swapped"),
        (lambda t: t.assign(latitude=np.nan), InputError, "no domain both"),
    ],
)
def test_wrong_locations_are_refused(found, spoil, error, message):
    with pytest.raises(error, match=message):
        found.plot_map(spoil(places(found)))
    assert not plt.get_fignums()


def test_labels_come_out_literally():
    truth = simulate(n_domains=9)
    names = {1: "_first", 2: "$5 & <b> 10% $x_1$", 3: r"a\$b $\nope$"}
    data = truth.data.rename(columns={"z1": "$z_1$"}).assign(
        kind=truth.data["domain"].map(truth.subgroups).map(names),
        domain="$d_" + truth.data["domain"].astype(str) + "$",
    )
    results = mixed_transfer("y ~ x1 | Q('$z_1$')", data, groups="domain", subgroups="kind")
    term = results.alpha.columns[1]
    entries = {f"{name} ({size})" for name, size in results.subgroups.value_counts().items()}
    for figure, others in [
        (results.plot_delta(), results.subgroups.index),
        (results.plot_subgroups(), [term]),
        (results.plot_subgroups(term), [term, *names.values()]),
        (draw(results, "plot_map"), []),
    ]:
        assert entries | set(others) <= set(rendered_text(figure))


@pytest.mark.parametrize("name", PLOTS)
def test_the_missing_extra_gives_its_command(found, monkeypatch, name):
    for module in [module for module in sys.modules if module.partition(".")[0] == "matplotlib"]:
        monkeypatch.setitem(sys.modules, module, None)
    with pytest.raises(MissingExtraError, match=r'needs matplotlib.*pip install ".\[plot\]"'):
        draw(found, name)


def test_the_package_imports_without_matplotlib():
    code = "import sys; sys.modules['matplotlib'] = None; import diffs_mixed"
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=False)
    assert run.returncode == 0, run.stderr


def test_the_climate_map_says_which_variable_it_needs(monkeypatch):
    script = Path(__file__).parents[2] / "benchmarks" / "climate_map.py"
    monkeypatch.delenv("DIFFS_MIXED_DATA", raising=False)
    monkeypatch.setattr(sys, "argv", [str(script)])
    with pytest.raises(SystemExit, match="DIFFS_MIXED_DATA is not set"):
        runpy.run_path(str(script), run_name="__main__")
