import dataclasses
import io
import json
import os
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import diffs_mixed
from diffs_mixed import MixedTransferModel, load, mixed_transfer
from diffs_mixed.datasets import simulate
from diffs_mixed.design.coding import Coding
from diffs_mixed.design.encoder import Encoder
from diffs_mixed.design.encoding import Encoding
from diffs_mixed.design.evaluation import Factor
from diffs_mixed.design.layout import Layout
from diffs_mixed.exceptions import FormulaError, InputTypeError, StorageError
from diffs_mixed.lmm.basis import Basis
from diffs_mixed.methods.base import Problem
from diffs_mixed.storage import schema
from diffs_mixed.storage.kinds import Record

pytestmark = pytest.mark.filterwarnings("ignore::diffs_mixed.exceptions.DiffsMixedWarning")

VERSION_1 = Path(__file__).parent / "fixtures" / "version_1"
TRUTH = simulate(n_domains=36, n_subgroups=2, n_rows=12, seed=1)
DATA = TRUTH.data.assign(
    size=lambda d: np.exp(d["x2"]),
    kind=lambda d: np.array(["a", "b", "c"])[np.arange(len(d)) % 3],
    w=lambda d: 1.0 + np.arange(len(d)) % 4,
    sector=lambda d: d["domain"] % 2,
    region=lambda d: pd.Categorical.from_codes(TRUTH.subgroups[d["domain"]] - 1, ["west", "east"]),
)
NEW = DATA.groupby("domain").head(2).assign(domain=lambda d: d["domain"] + 100)
PLAIN = TRUTH.formula
CASES = {
    "default": (PLAIN, {}),
    "transforms": ("y ~ bs(x1, df=4) + np.log(size) + kind | center(z1)", {"weights": "w"}),
    "constant within domains": ("y ~ x1 + x2 + sector | z1", {"require_gap": True}),
    "no global terms": ("y ~ 1 | z1", {}),
    "no random terms": ("y ~ x1 + x2 | z1 | 0", {"n_subgroups": 2}),
    "other random terms": ("y ~ x1 + x2 | z1 | x1", {"cov_structure": "diagonal", "reml": False}),
    "robust": (PLAIN, {"cov_type": "cluster", "resid_var": "domain"}),
    "known partition": (PLAIN, {"subgroups": "region"}),
    "published": (PLAIN, {"method": "diffs-paper", "cov_re": TRUTH.cov_re, "scale": 1.0}),
    "kmeans": (PLAIN, {"method": "kmeans"}),
    "cd-fusion": (PLAIN, {"method": "cd-fusion"}),
    "metag": (PLAIN, {"method": "metag"}),
    "gls": (PLAIN, {"method": "gls"}),
}


def fit(formula=PLAIN, data=DATA, groups="domain", **options):
    return mixed_transfer(formula, data, groups=groups, **options)


def reloaded(results, folder):
    results.save(folder / "fit.diffs")
    return load(folder / "fit.diffs")


def views(results):
    placed = results.transfer(NEW)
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


@pytest.mark.parametrize("name", ["searched", "given"])
def test_files_of_version_1_open_with_their_values(name):
    expected = json.loads((VERSION_1 / "expected.json").read_text())[name]
    rows = pd.read_csv(VERSION_1 / "rows.csv", dtype={"domain": str})
    loaded = load(VERSION_1 / f"{name}.diffs")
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
    formula, options = CASES[case]
    original = fit(formula, **options)
    loaded = reloaded(reloaded(original, tmp_path), tmp_path)
    assert_alike(original, loaded)
    if original.penalized_params is not None:
        pd.testing.assert_frame_equal(original.penalized_params, loaded.penalized_params)


@pytest.mark.parametrize("case", ["default", "robust", "known partition"])
def test_a_loaded_fit_refits_from_its_summaries(case, tmp_path):
    original = fit(**CASES[case][1])
    options = {"reml": False, "resid_var": "common"}
    pd.testing.assert_series_equal(
        reloaded(original, tmp_path).fit(**options).params, original.fit(**options).params
    )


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
        with pytest.raises(StorageError, match="absent"):
            use(tmp_path / "absent" / "fit.diffs")
        with pytest.raises(InputTypeError, match="path"):
            use(3)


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
    rewrite(saved, lambda document, _: document.update(version=2))
    with pytest.raises(StorageError, match=r"version 2.*Upgrade"):
        load(saved)


@pytest.mark.parametrize(
    ("member", "array"),
    [
        ("summaries/ranks.npy", np.ones(5, np.int64)),
        ("summaries/ranks.npy", np.array([{}] * 36)),
        ("result/partition/subgroup_of_domain.npy", np.full(36, 7, np.int64)),
        ("result/estimates/coefficients/beta.npy", np.full(2, np.nan)),
    ],
    ids=["shape", "pickled objects", "range", "nan"],
)
def test_arrays_are_checked(saved, member, array):
    rewrite(saved, lambda _, members: members.update({member: npy(array)}))
    with pytest.raises(StorageError, match="damaged"):
        load(saved)


def test_a_missing_section_is_named(saved):
    rewrite(saved, lambda document, _: document.pop("transform"))
    with pytest.raises(StorageError, match=r"damaged.*transform"):
        load(saved)


def field_names(cls):
    return set(getattr(cls, "_fields", None) or (f.name for f in dataclasses.fields(cls)))


@pytest.mark.parametrize(
    "record",
    [value for value in vars(schema).values() if isinstance(value, Record)],
    ids=lambda record: record.of.__name__,
)
def test_every_field_is_saved_or_listed_as_derived(record):
    if record in (schema.RESULT, schema.PARTITION):
        pytest.skip("its keys are those of several classes")
    saved = {attribute for attribute, _ in record.keys.values()}
    assert field_names(record.of) == saved | set(record.derived)


@pytest.mark.parametrize(
    ("cls", "saved"),
    [
        (Problem, "data basis variances domains options"),
        (Basis, "layout transform"),
        (Encoding, "encoder formula groups_name groups weights missing arguments"),
        (Encoder, "factors coding scope"),
        (Coding, "layout recipes"),
        (Layout, "response heterogeneous extra common random"),
        (Factor, "code columns bare states rowwise levels width"),
    ],
)
def test_classes_saved_without_a_record_have_no_other_fields(cls, saved):
    assert field_names(cls) == set(saved.split())


def test_every_warning_of_a_fit_has_a_name_in_the_format():
    errors = diffs_mixed.exceptions
    of_predictions = {errors.UnseenDomainWarning, errors.MisfitWarning}
    every = {errors.DiffsMixedWarning, *errors.DiffsMixedWarning.__subclasses__()}
    assert every - of_predictions == set(schema.WARNINGS.values())
