import collections
import contextlib
import dataclasses
import functools
import io
import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import patsy
import pytest

import diffs_mixed
from diffs_mixed import MixedTransferModel, load, mixed_transfer
from diffs_mixed.base.options import AUTOMATIC
from diffs_mixed.datasets import simulate
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.factors import Factor
from diffs_mixed.design.layout import Layout
from diffs_mixed.engine.families.base import Family
from diffs_mixed.engine.quadrature import Posterior
from diffs_mixed.exceptions import FormulaError, InputTypeError, StorageError
from diffs_mixed.fitting.generalized import Generalized
from diffs_mixed.fitting.study.record import Study
from diffs_mixed.prediction.hedging import transfer_sets
from diffs_mixed.storage import keys
from diffs_mixed.storage.kinds import Contents, Key
from diffs_mixed.storage.migrations import VERSION

pytestmark = pytest.mark.filterwarnings("ignore::diffs_mixed.exceptions.DiffsMixedWarning")

FIXTURES = sorted((Path(__file__).parent / "fixtures").glob("version_*/*.diffs"))
TRUTH = simulate(n_domains=36, n_subgroups=2, n_rows=12, seed=1)
DATA = TRUTH.data.assign(
    size=lambda d: np.exp(d["x2"]),
    kind=lambda d: np.array(["a", "b", "c"])[np.arange(len(d)) % 3],
    w=lambda d: 1.0 + np.arange(len(d)) % 4,
    t=lambda d: np.arange(len(d)) % 12,
    end=lambda d: 12.0 + d["domain"] % 5,
    sector=lambda d: d["domain"] % 2,
    region=lambda d: pd.Categorical.from_codes(TRUTH.subgroups[d["domain"]] - 1, ["west", "east"]),
)
NEW = DATA.groupby("domain").head(2).assign(domain=lambda d: d["domain"] + 100)
PLAIN = TRUTH.formula
PANEL = {"time": "t", "domain_effects": True}
CASES = {
    "default": (PLAIN, {}),
    "transforms": ("y ~ bs(x1, df=4) + np.log(size) + kind | center(z1)", {"weights": "w"}),
    "constant within domains": ("y ~ x1 + x2 + sector | z1", {"require_gap": True}),
    "no global terms": ("y ~ 1 | z1", {}),
    "no random terms": ("y ~ x1 + x2 | z1 | 0", {"n_subgroups": 2}),
    "other random terms": ("y ~ x1 + x2 | z1 | x1", {"cov_structure": "diagonal", "reml": False}),
    "undetermined": ("y ~ x1 | 0 + z1 + I(x2 * (region == 'west')) | 0", {"subgroups": "region"}),
    "no constant": ("y ~ 0 + x1 | 0 + z1", {"method": "gls"}),
    "wild rows": ("I(y + 90 * (x1 > 2.2)) ~ x1 + x2 | z1", {"robust": True}),
    "a cutoff": ("I(y + 90 * (x1 > 2.2)) ~ x1 + x2 | z1", {"robust": 12.0}),
    "pinned": (PLAIN, {**AUTOMATIC}),
    "robust": (PLAIN, {"cov_type": "cluster", "resid_var": "domain"}),
    "known partition": (PLAIN, {"subgroups": "region"}),
    "published": (PLAIN, {"method": "diffs-paper", "cov_re": TRUTH.cov_re, "scale": 1.0}),
    "variances by subgroup": (PLAIN, {"re_var": "subgroup", "resid_var": "subgroup"}),
    "mixture": (PLAIN, {"method": "mixture", "membership": "sector", "re_var": "proportional"}),
    "membership": (PLAIN, {"membership": "C(sector)"}),
    "panel": ("y ~ lag(x1) | z1", {"time": "t", "domain_effects": True, "correlation": "ar1"}),
    "serial": ("I(y + 5 * np.sin(t / 2)) ~ x1 + x2 | z1", {"time": "t"}),
    "domain means": (PLAIN, {"domain_means": ["x1", "z1"]}),
    "first rows": ("y ~ lag(y) + x1 + x2 | z1", {"time": "t"}),
    "corrected lag": ("y ~ lag(y) + x1 + x2 | z1", {"time": "t", "domain_effects": True}),
    "slips in a lag": ("y ~ lag(y) + x1 | z1", {"time": "t", "robust": True, "data": DATA.drop(5)}),
    "other groups": (PLAIN, {"other_groups": {"region": "z1"}, "clusters": "t"}),
    "shocks": ("y ~ 1 | z1", {**PANEL, "time_effects": True, "common_shocks": True}),
    "updated": (PLAIN, {"time": "t", "na_values": {"x1": [-99]}}),
    "updated under AR(1)": ("I(y + 5 * np.sin(t / 2)) ~ x1 + x2 | z1", {"time": "t"}),
    "lone": (PLAIN, {"data": DATA[11:], "domain_effects": True}),
    "dummies": ("y ~ x1 + C(domain) | 0 + z1", {"n_subgroups": 2}),
    "slices": (PLAIN, {"n_subgroups": 4}),
    "kmeans": (PLAIN, {"method": "kmeans", "re_var": "common"}),
    "cd-fusion": (PLAIN, {"method": "cd-fusion"}),
    "metag": (PLAIN, {"method": "metag"}),
    "gls": (PLAIN, {"method": "gls", "nu": 0.01, "seed": 3}),
    "ordinal": (
        "I(np.sign(y.round(-1) + y.round())) ~ x1 | z1 | 1",
        {"link": "probit", "n_subgroups": 2},
    ),
    "censored": ("y.clip(0) ~ x1 | z1 | 1", {"limits": (0, None), "method": "gls"}),
    "event": (PLAIN, {"event": ("end", "sector"), "membership": "I(domain % 3)"}),
    "survey": (PLAIN, {"sampling_weights": "end"}),
    "amounts": ("np.expm1(y.clip(0) / 4) ~ x1 | z1 | 1", {"link": "log", "method": "gls"}),
    "a floor": ("y.clip(0) ~ x1 | z1", {"family": "gaussian"}),
    "a subgroup a domain": (PLAIN, {"subgroups": {domain: domain for domain in range(36)}}),
}


def fit(formula=PLAIN, data=DATA, groups="domain", **options):
    return mixed_transfer(formula, data, groups=groups, **options)


@functools.cache
def fit_of(case):
    formula, options = CASES[case]
    if case.startswith("updated"):
        cut = 300 if case == "updated" else 306  # between two domains, or within one
        old = fit(formula, DATA[:cut], **options)
        old.remove_data()
        return old.update(DATA[cut:])
    return fit(formula, **options)


def reloaded(results, folder):
    results.save(folder / "fit.diffs")
    return load(folder / "fit.diffs")


def views(results):
    placed = results.transfer(DATA[:30] if "C(domain)" in str(results.model.formula) else NEW)
    return {
        "params": results.conf_int(),
        "selection": results.selection,
        "domains": results.domains,
        "membership": results.membership,
        "random_effects": results.random_effects,
        "domain_params": results.domain_params,
        "prediction": results.get_prediction(DATA).summary_frame(),
        "placed": placed.domains,
        "placed prediction": placed.get_prediction().summary_frame(),
    }


def assert_alike(first, second):
    assert str(first.summary()) == str(second.summary())
    for (name, left), right in zip(views(first).items(), views(second).values(), strict=True):
        pd.testing.assert_frame_equal(left, right, rtol=1e-9, obj=name)


@pytest.fixture(scope="module")
def results():
    return fit()


@pytest.fixture
def saved(results, tmp_path):
    results.save(tmp_path / "fit.diffs")
    return tmp_path / "fit.diffs"


def rewrite(path, change):
    """Lets `change` edit the document and the other members, and writes a sound zip of them."""
    with zipfile.ZipFile(path) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    document = json.loads(members["fit.json"])
    change(document, members)
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in (members | {"fit.json": json.dumps(document)}).items():
            archive.writestr(name, content)


def npy(array):
    np.save(stream := io.BytesIO(), array)
    return stream.getvalue()


def test_the_files_of_earlier_releases_are_found():
    assert {path.stem for path in FIXTURES if path.parent.name == "version_1"} == {
        "searched",
        "given",
    }


@pytest.mark.parametrize("saved_again", [False, True])
@pytest.mark.parametrize("path", FIXTURES, ids=lambda path: f"{path.parent.name}/{path.stem}")
def test_files_of_every_version_open_with_their_values(path, saved_again, tmp_path):
    expected = json.loads(path.with_name("expected.json").read_text())[path.stem]
    rows = pd.read_csv(path.with_name("rows.csv"), dtype={"domain": str})
    loaded = reloaded(load(path), tmp_path) if saved_again else load(path)
    placed = loaded.transfer(rows.assign(domain="new " + rows["domain"]))
    assert loaded.params.index.tolist() == expected.pop("names")
    assert loaded.subgroups.to_dict() == expected.pop("subgroups")
    assert "np.log(size)" in str(loaded.summary())
    found = {
        "probability": loaded.domains["probability"],
        "predicted": loaded.predict(rows),
        "se_mean": loaded.get_prediction(rows).se_mean,
        "placed_membership": placed.membership,
        "placed_predicted": placed.predict(),
    }
    for key, values in expected.items():
        actual = found[key] if key in found else getattr(loaded, key)
        np.testing.assert_allclose(actual, values, rtol=1e-6, atol=1e-9, err_msg=key)


@pytest.mark.parametrize("case", CASES)
def test_a_loaded_fit_is_the_original_and_can_be_saved_again(case, tmp_path):
    original = fit_of(case)
    assert_alike(original, reloaded(reloaded(original, tmp_path), tmp_path))


def state(record, path="fit"):
    """(path, class, field, value) for every field of a dataclass and of those that it holds."""
    for field in dataclasses.fields(record):
        value = getattr(record, field.name)
        if (type(record), field.name) in ((Generalized, "responses"), (Study, "top")):
            continue  # rows, which are never saved
        yield f"{path}.{field.name}", type(record), field, value
        if isinstance(value, Posterior):
            yield from ((f"{path}.{n}", Posterior, field, v) for n, v in value._asdict().items())
        if dataclasses.is_dataclass(value):
            yield from state(value, f"{path}.{field.name}")


def assert_same_state(original, loaded):
    found = {path: value for path, _, _, value in state(loaded)}
    for path, _, _, value in state(original):
        if path.endswith(("options.subgroups", "options.cov_re")):  # kept in another form
            assert (found[path] is None) == (value is None), path
        elif path.endswith(("last.weights", "last.design")):  # rows, which are never saved
            assert not np.nan_to_num(found[path]).any(), path
        elif path == "fit.transfer_sets":  # worked out when first needed, or when saved
            np.testing.assert_array_equal(*map(transfer_sets, (original, loaded)))
        elif dataclasses.is_dataclass(value) or isinstance(value, Posterior):
            assert type(found[path]) is type(value), path
        elif isinstance(value, pd.DataFrame):
            pd.testing.assert_frame_equal(found[path], value, obj=path)
        elif isinstance(value, np.ndarray):
            np.testing.assert_allclose(found[path], value, atol=1e-10, err_msg=path)
        else:
            assert found[path] is value or np.all(found[path] == value), path


@pytest.mark.parametrize("case", CASES)
def test_every_field_of_a_fit_is_saved(case, tmp_path):
    assert_same_state(fit_of(case)._fit, reloaded(fit_of(case), tmp_path)._fit)


def test_a_search_that_did_not_converge_is_saved_as_such(results, tmp_path):
    grouping = dataclasses.replace(results._fit.grouping, converged=False)
    stopped = type(results)(results.model, dataclasses.replace(results._fit, grouping=grouping))
    assert results.converged and not reloaded(stopped, tmp_path).converged


def test_the_cases_set_every_field_that_has_a_default():
    """Or else a field that is not saved would come back as its default, and look saved."""
    with_default, changed = set(), set()
    for case in CASES:
        for _, owner, field, value in state(fit_of(case)._fit):
            if field.default is not dataclasses.MISSING:
                owner = Family if issubclass(owner, Family) else owner
                with_default.add(name := f"{owner.__name__}.{field.name}")
                if repr(value) != repr(field.default):
                    changed.add(name)
    tested_elsewhere = (
        "Grouping.start",
        "Reduced.frequency",
        "Mixture.logits",
        "Fit.transfer_sets",
    )
    assert with_default - changed <= {"Grouping.converged", *tested_elsewhere}


def test_the_cases_write_every_key_and_leave_out_every_optional_one(tmp_path):
    written = []
    for case in CASES:
        fit_of(case).save(tmp_path / "fit.diffs")
        with zipfile.ZipFile(tmp_path / "fit.diffs") as archive:
            written.append(json.loads(archive.read("fit.json")).keys() & keys.KEYS.keys())
    required = {name for name, key in keys.KEYS.items() if not key.absent}
    assert set.union(*written) == keys.KEYS.keys() - {"serial/last_weights", "serial/last_rows"}
    assert set.intersection(*written) == required


@pytest.mark.parametrize("value", [False, True])
def test_an_absent_key_is_read_as_its_default(value):
    key, file = Key("robust", keys.FLAG, "no row was cut", default=False), Contents()
    key.write(value, file)
    assert ("robust" in file.document) == value
    assert key.read(file) is value


@pytest.mark.parametrize("case", ["default", "robust", "known partition"])
def test_a_loaded_fit_refits_from_its_summaries(case, tmp_path):
    original = fit(**CASES[case][1])
    options = {"reml": False, "resid_var": "common"}
    pd.testing.assert_series_equal(
        reloaded(original, tmp_path).fit(**options).params, original.fit(**options).params
    )


def test_a_search_beside_dummies_is_not_repeated_without_the_rows(tmp_path):
    with pytest.raises(StorageError, match="domain_effects=True"):
        reloaded(fit_of("dummies"), tmp_path).fit(reml=False)


def test_a_loaded_fit_bootstraps_as_the_original(results, saved):
    loaded = load(saved)
    pd.testing.assert_series_equal(loaded.bootstrap(40).bse, results.bootstrap(40).bse)


@pytest.mark.parametrize(
    "labels",
    [
        lambda d: d.map("{:02}é".format),
        lambda d: pd.Timestamp("2020-01-01", tz="Europe/Paris") + pd.to_timedelta(d, "D"),
        lambda d: pd.Categorical(d, np.arange(36)[::-1], ordered=True),
    ],
    ids=["text", "dates", "categories"],
)
@pytest.mark.parametrize("groups", ["domain", ["sector", "domain"]], ids=["one", "two"])
def test_labels_survive(labels, groups, tmp_path):
    data = DATA.assign(domain=labels(DATA["domain"]))
    original = fit(data=data, groups=groups, method="gls")
    loaded = reloaded(original, tmp_path)
    pd.testing.assert_series_equal(loaded.subgroups, original.subgroups)
    np.testing.assert_allclose(loaded.predict(data), original.fittedvalues)


def test_a_model_made_from_arrays_is_saved(tmp_path):
    arrays = {"exog": DATA[["x1", "x2"]].to_numpy(), "exog_het": np.vander(DATA["z1"], 2)}
    arrays["groups"] = DATA["domain"].to_numpy()
    original = MixedTransferModel(DATA["y"].to_numpy(), **arrays).fit()
    np.testing.assert_allclose(reloaded(original, tmp_path).predict(arrays), original.fittedvalues)


def test_what_needs_the_rows_says_that_they_were_not_saved(saved):
    loaded = load(saved)
    for use in (
        lambda: loaded.fittedvalues,
        lambda: loaded.resid,
        loaded.predict,
        loaded.get_prediction,
        lambda: loaded.model.domain_design(0),
        lambda: loaded.fit(subgroups="region"),
    ):
        with pytest.raises(StorageError, match="not saved"):
            use()


def test_the_file_does_not_grow_with_the_rows(saved, tmp_path):
    many = simulate(n_domains=36, n_subgroups=2, n_rows=1200, seed=1).data
    fit(data=many).save(tmp_path / "many.diffs")
    assert (tmp_path / "many.diffs").stat().st_size < 1.1 * saved.stat().st_size


def test_functions_come_from_the_caller_and_loading_calls_none(tmp_path):
    calls, shift = [], 2.0

    def bend(x):
        calls.append(1)
        return np.tanh(x)

    original = mixed_transfer("y ~ bend(x1 + shift) + x2 | z1", DATA, groups="domain")
    without = reloaded(original, tmp_path)
    calls.clear()
    shift = 5.0  # noqa: F841 (the saved constant counts, not this one)
    loaded = load(tmp_path / "fit.diffs")
    loaded.summary()
    assert not calls
    np.testing.assert_allclose(loaded.predict(DATA), original.fittedvalues)
    with pytest.raises(FormulaError, match="bend"):
        without.predict(DATA)


def test_results_transfers_and_loaded_fits_pickle(results, saved):
    for original in (results, load(saved)):
        placed = original.transfer(NEW)
        prediction = placed.get_prediction(NEW)
        copies = pickle.loads(pickle.dumps((original, placed, prediction, original.model)))
        assert_alike(original, copies[0])
        pd.testing.assert_series_equal(copies[1].predict(), placed.predict())
        pd.testing.assert_frame_equal(copies[2].summary_frame(), prediction.summary_frame())
        pd.testing.assert_series_equal(copies[3].fit().params, original.params)


def test_a_failed_save_leaves_the_old_file_and_nothing_else(results, saved, monkeypatch):
    before = saved.read_bytes()

    def full(_):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr(os, "fsync", full)
    with pytest.raises(StorageError, match="No space left"):
        results.fit(method="gls").save(saved)
    assert saved.read_bytes() == before
    assert list(saved.parent.iterdir()) == [saved]


@pytest.mark.skipif(os.name != "posix", reason="needs links and permission bits")
def test_saving_keeps_a_link_and_the_permissions(results, saved):
    saved.chmod(0o600)
    (link := saved.with_name("link")).symlink_to(saved)
    results.fit(method="gls").save(link)
    assert link.is_symlink() and saved.stat().st_mode & 0o777 == 0o600
    assert load(saved).method == "gls"


def test_bad_paths_are_explained(results, tmp_path):
    for use in (results.save, load):
        with pytest.raises(StorageError, match="folder"):
            use(tmp_path)
        with pytest.raises(StorageError, match="absent' does not exist"):
            use(tmp_path / "absent" / "fit.diffs")
        with pytest.raises(InputTypeError, match="path"):
            use(3)


@pytest.mark.parametrize(
    "name",
    ["a\0b", "~a\0b", "x" * 5000, "", "\ud800", "fit.diffs/below"],
    ids=lambda n: ascii(n[:9]),
)
def test_odd_names_are_refused(results, saved, name, monkeypatch):
    monkeypatch.chdir(saved.parent)
    for use in (results.save, load):
        with pytest.raises(StorageError, match="Cannot"):
            use(name)
    assert list(saved.parent.iterdir()) == [saved]


def test_a_path_of_bytes_is_refused(results, saved):
    (entry,) = os.scandir(bytes(saved.parent))
    for use in (results.save, load):
        for path in (entry, bytes(saved)):
            with pytest.raises(InputTypeError, match="not bytes"):
                use(path)


@pytest.mark.skipif(os.name != "posix", reason="needs links")
def test_a_loop_of_links_is_refused_and_kept(results, tmp_path):
    (link := tmp_path / "loop").symlink_to(link)
    for use in (results.save, load):
        with pytest.raises(StorageError, match="links"):
            use(link)
    assert link.is_symlink()


def test_a_cut_off_file_is_refused(saved):
    content = saved.read_bytes()
    for length in (0, 3, 40, len(content) // 2, len(content) - 1):
        saved.write_bytes(content[:length])
        with pytest.raises(StorageError, match="cut off"):
            load(saved)


def test_a_changed_byte_is_refused_or_harmless(results, saved):
    content, refused = saved.read_bytes(), 0
    for at in np.random.default_rng(0).integers(len(content), size=50):
        saved.write_bytes(content[:at] + bytes([content[at] ^ 0x55]) + content[at + 1 :])
        try:
            loaded = load(saved)
        except StorageError:
            refused += 1
        else:  # the byte was in a field of the zip that nothing reads
            np.testing.assert_allclose(loaded.membership, results.membership, atol=1e-12)
            np.testing.assert_array_equal(loaded.params, results.params)
    assert refused > 25


def test_foreign_files_are_refused(tmp_path):
    np.savez(tmp_path / "arrays.npz", a=np.ones(3))
    DATA.to_csv(tmp_path / "table.csv")
    DATA.to_pickle(tmp_path / "frame.pkl")
    with zipfile.ZipFile(tmp_path / "other.zip", "w") as archive:
        archive.writestr("fit.json", '{"format": "another"}')
    for path in tmp_path.iterdir():
        with pytest.raises(StorageError, match="not a file from"):
            load(path)


def test_a_newer_file_asks_for_an_upgrade(saved):
    rewrite(saved, lambda document, _: document.update(version=VERSION + 1, written_by="9.1"))
    with pytest.raises(StorageError, match=rf"version {VERSION + 1}.*Upgrade.*9\.1"):
        load(saved)


def test_a_key_of_a_later_release_is_not_passed_over(saved):
    rewrite(saved, lambda document, _: document.update({"errors/unheard_of": 0.5}))
    with pytest.raises(StorageError, match=r"errors/unheard_of.*Upgrade"):
        load(saved)


@pytest.mark.parametrize(
    ("member", "array"),
    [
        ("summaries/ranks.npy", np.ones(5, np.int64)),
        ("summaries/ranks.npy", np.array([{}] * 36)),
        ("partition/subgroup_of_domain.npy", np.full(36, 7, np.int64)),
        ("estimates/beta.npy", np.full(2, np.nan)),
    ],
    ids=["shape", "pickled objects", "range", "nan"],
)
def test_arrays_are_checked(saved, member, array):
    rewrite(saved, lambda _, members: members.update({member: npy(array)}))
    with pytest.raises(StorageError, match="damaged"):
        load(saved)


@pytest.mark.parametrize("key", ["transform", "mixture/shares"])
def test_a_missing_key_is_named(saved, key):
    rewrite(saved, lambda document, _: document.pop(key))
    with pytest.raises(StorageError, match=f"damaged.*{key}"):
        load(saved)


@pytest.mark.parametrize(
    "prefix", ["mixture/", "partition/subgroup_of_c", "membership/transform", "membership/terms"]
)
def test_keys_that_belong_together_are_refused_apart(prefix, tmp_path):
    def remove(document, _):
        for key in [key for key in document if key.startswith(prefix)]:
            del document[key]

    fit_of("membership").save(tmp_path / "fit.diffs")
    rewrite(tmp_path / "fit.diffs", remove)
    with pytest.raises(StorageError, match="damaged"):
        load(tmp_path / "fit.diffs")


def test_a_damaged_file_of_version_1_is_refused(tmp_path):
    (path := tmp_path / "old.diffs").write_bytes(FIXTURES[0].read_bytes())
    rewrite(path, lambda document, _: document["result"].pop("estimates"))
    with pytest.raises(StorageError, match=r"damaged.*estimates"):
        load(path)


def field_names(cls):
    return set(getattr(cls, "_fields", None) or (f.name for f in dataclasses.fields(cls)))


@pytest.mark.parametrize("cls", [Encoding, Layout, Factor])
def test_every_field_of_the_encoding_is_saved(cls):
    data = TRUTH.data
    plain = mixed_transfer(PLAIN, data, groups="domain", method="gls").model._spec.to_dict()
    saved = {Encoding: [*plain, "scope"], Layout: plain["layout"], Factor: plain["factors"][0]}
    assert field_names(cls) <= set(saved[cls])


def test_every_warning_of_a_fit_has_a_name_in_the_format():
    errors = diffs_mixed.exceptions
    of_predictions = {errors.UnseenDomainWarning, errors.MisfitWarning}
    every = {errors.DiffsMixedWarning, *errors.DiffsMixedWarning.__subclasses__()}
    assert every - of_predictions == set(keys.WARNINGS.values()) - {None}


class Rates(dict):
    def __missing__(self, key):
        return 5.0


DAYS = pd.to_datetime([1, 2], unit="D").as_unit("ns").to_numpy()


@pytest.mark.parametrize(
    ("term", "value", "is_saved"),
    [
        ("day.isin(value)", DAYS, True),
        ("I((day - day).isin(value) * x1)", np.zeros(1, "m8[ns]"), True),
        ("I(x1 * value.slope)", collections.namedtuple("Line", "slope")(2.0), True),
        ("k.map(value)", collections.Counter({1: 3}), True),
        ("k.map(value)", collections.OrderedDict({0: 1, 1: 5, 2: 2}), True),
        ("k.map(value)", collections.defaultdict(float, {1: 3.0}), False),
        ("k.map(value[0])", [Rates({1: 3.0})], False),
    ],
)
def test_a_constant_is_saved_exactly_or_named(tmp_path, term, value, is_saved):
    data = TRUTH.data.assign(k=TRUTH.data.index % 3)
    data["day"] = pd.to_datetime(data["k"], unit="D").dt.as_unit("ns")
    results = mixed_transfer(f"y ~ {term}", data, groups="domain", method="gls")
    with contextlib.nullcontext() if is_saved else pytest.warns(UserWarning, match="'value'"):
        results.save(tmp_path / "fit")
    names = patsy.EvalEnvironment([{} if is_saved else {"value": value}])
    pd.testing.assert_series_equal(
        load(tmp_path / "fit", names).predict(data), results.predict(data)
    )


def test_a_family_with_clustered_errors_loads(tmp_path):
    data = simulate(n_domains=30, n_rows=8).data.assign(y=lambda rows: rows["y"] > 0)
    results = mixed_transfer("y ~ x1", data, groups="domain", method="gls", cov_type="cluster")
    results.save(tmp_path / "fit")
    np.testing.assert_allclose(load(tmp_path / "fit").bse, results.bse)
