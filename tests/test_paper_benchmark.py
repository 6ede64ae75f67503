import pandas as pd
import pytest

pytest.importorskip("sklearn", reason="needs the bench extra")

from benchmarks.paper import __main__ as command
from benchmarks.paper import protocol, simulated, tables


def test_there_are_18_cases_and_no_test_domain_is_trained_on():
    assert len(simulated.CASES) == 18
    train, test = protocol.split(pd.DataFrame({"division": range(344)}), "division", seed=0)
    assert (len(train), len(test)) == (241, 69)
    assert train.index.intersection(test.index).empty


def test_losses_respect_each_measures_direction():
    records = pd.DataFrame(
        {
            "case": "base",
            "repeat": [0, 1] * 3,
            "method": ["diffs"] * 2 + ["kmeans"] * 2 + ["gls"] * 2,
            "nmi": [0.9, 0.9, 1.0, 0.85, 0.0, 0.0],
            "seconds": [2.0, 2.1, 3.0, 3.0, 1.0, 1.0],
        }
    )
    found = tables.losses(records)[["measure", "rival", "clear"]]
    assert found.to_numpy().tolist() == [["nmi", "kmeans", False], ["seconds", "gls", True]]


@pytest.mark.slow
def test_the_command_writes_its_files_and_skips_absent_data(tmp_path, monkeypatch):
    monkeypatch.delenv("DIFFS_MIXED_DATA", raising=False)
    monkeypatch.setattr(command, "_QUICK_CASES", ["S=3"])
    monkeypatch.setattr("sys.argv", ["paper", "--quick", "--output", str(tmp_path)])
    command.main()
    fits = pd.read_csv(tmp_path / "paper_fits.csv")
    assert fits["method"].tolist() == list(protocol.METHODS)
    assert fits["error_nearest"].notna().all()
    report = (tmp_path / "paper_tables.md").read_text(encoding="utf-8")
    assert "NOAA: skipped. DIFFS_MIXED_DATA is not set" in report
    assert (tmp_path / "paper_simulation.png").is_file()
