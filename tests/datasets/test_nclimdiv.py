"""The NOAA loader, on generated files in a folder or behind a loopback server."""

import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer

import numpy as np
import pandas as pd
import pytest

from diffs_mixed.datasets import load_nclimdiv, nclimdiv
from diffs_mixed.exceptions import (
    DownloadError,
    InputError,
    InputTypeError,
    MissingExtraError,
    OptionError,
)

ELEMENTS = {
    "tmpcdv": (2, -99.90),
    "pcpndv": (1, -9.99),
    "pdsidv": (5, -99.99),
    "phdidv": (6, -99.99),
    "zndxdv": (7, -99.99),
}
MEASURES = ["tavg", "pcpn", "pdsi", "phdi", "zndx"]
LAST_FILE = "climdiv-zndxdv-v1.0.0-20011204"
LINE_LENGTH = 98


def noaa_files(edition="20011204", years=(2000, 2001)):
    """Values are element + month / 100, but for -9.99 in January and the last month missing."""
    files = {"procdate.txt": f"{edition}\n".encode()}
    for tag, (code, missing) in ELEMENTS.items():
        lines = []
        # As in NOAA's files, the drought indices leave out Alaska (50).
        for division in ["0101", "0102", "4810"] + ["5001"] * (code < 5):
            for year in years:
                values = [-9.99] + [code + month / 100 for month in range(2, 13)]
                if year == years[-1]:
                    values[-1] = missing
                months = "".join(f"{value:7.2f}" for value in values)
                lines.append(f"{division}{code:02}{year}{months}   \n")
        files[f"climdiv-{tag}-v1.0.0-{edition}"] = "".join(lines).encode()
    return files


def write(folder, files):
    folder.mkdir(exist_ok=True)
    for name, content in files.items():
        (folder / name).write_bytes(content)
    return folder


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        name = self.path.lstrip("/")
        self.server.requested.append(name)
        if name not in self.server.files:
            self.send_error(404)
            return
        content = self.server.files[name]
        self.send_response(200)
        if self.server.states_length:
            self.send_header("Content-Length", str(len(content)))
        self.end_headers()
        self.wfile.write(content[: self.server.cut_at.get(name)])

    def log_message(self, *arguments):
        """Keep the test output quiet."""


@pytest.fixture(autouse=True)
def server(monkeypatch):
    """Stands in for the default address in every test, so that none can reach NOAA."""
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.files, server.requested = noaa_files(), []
        server.cut_at, server.states_length = {}, True
        server.url = f"http://127.0.0.1:{server.server_port}"
        monkeypatch.setattr(nclimdiv, "NOAA_URL", f"{server.url}/")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        thread = threading.Thread(target=server.serve_forever, args=(0.01,))
        thread.start()
        yield server
        server.shutdown()
        thread.join()


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path / "files", noaa_files())


@pytest.fixture
def cache(tmp_path):
    return tmp_path / "cache"


def test_a_folder_gives_a_tidy_frame_of_the_contiguous_states(folder, server):
    climate = load_nclimdiv(folder)
    assert list(climate.columns) == ["division", "state", "year", "month", *MEASURES, "season"]
    assert len(climate) == 3 * 2 * 12
    assert climate.iloc[2].tolist() == [
        *["0101", "Alabama", 2000, 3],
        *[2.03, 1.03, 5.03, 6.03, 7.03, "spring"],
    ]
    assert climate.iloc[-1, :4].tolist() == ["4810", "Wyoming", 2001, 12]
    seasons = ["winter"] * 2 + ["spring"] * 3 + ["summer"] * 3 + ["fall"] * 3 + ["winter"]
    assert climate["season"].head(12).tolist() == seasons
    assert server.requested == []


def test_missing_codes_are_read_element_by_element(folder):
    climate = load_nclimdiv(folder)[MEASURES]
    np.testing.assert_array_equal(climate.iloc[0], [-9.99, np.nan, -9.99, -9.99, -9.99])
    assert climate.iloc[-1].isna().all()


def test_the_newest_file_of_each_element_is_read(folder):
    name = "climdiv-tmpcdv-v1.0.0-20021204"
    write(folder, {f"{name}.txt": noaa_files("20021204", (2000, 2001, 2002))[name]})
    june = load_nclimdiv(folder).query("division == '0102' and month == 6")
    np.testing.assert_array_equal(
        june[["year", "tavg", "pcpn"]],
        [[2000, 2.06, 1.06], [2001, 2.06, 1.06], [2002, 2.06, np.nan]],
    )


@pytest.mark.parametrize(
    "resave",
    [
        pytest.param(lambda text: text.replace(b"\n", b"\r\n"), id="windows line ends"),
        pytest.param(lambda text: b"\xef\xbb\xbf" + text, id="byte-order mark"),
        pytest.param(lambda text: text.replace(b"\n", b"\n\n"), id="blank lines"),
        pytest.param(lambda text: text.rstrip(), id="no final line end"),
    ],
)
def test_files_saved_by_an_editor_read_the_same(folder, resave):
    expected = load_nclimdiv(folder)
    write(folder, {name: resave(text) for name, text in noaa_files().items()})
    pd.testing.assert_frame_equal(load_nclimdiv(folder), expected)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda text: text[:-5], "Line 6"),
        (lambda text: text[:-LINE_LENGTH], "lacks 2001 for division 4810"),
        (lambda text: text[: -2 * LINE_LENGTH], "lacks division 4810"),
        (lambda text: text + text, "division 0101 twice"),
        (lambda text: b"", "no rows"),
        (lambda text: b"<html>Not found</html>", "Line 1"),
        (lambda text: text.replace(b"010107", b"010105"), "holds element 05"),
    ],
)
def test_a_damaged_file_is_named(folder, damage, message):
    write(folder, {LAST_FILE: damage(noaa_files()[LAST_FILE])})
    with pytest.raises(InputError, match=message) as raised:
        load_nclimdiv(folder)
    assert LAST_FILE in str(raised.value)


def test_a_file_missing_from_the_folder_is_named(folder):
    (folder / LAST_FILE).unlink()
    with pytest.raises(InputError, match=r"no file named climdiv-zndxdv"):
        load_nclimdiv(folder)


def test_bad_arguments_are_named(folder):
    with pytest.raises(InputError, match="not a folder"):
        load_nclimdiv(folder / LAST_FILE)
    with pytest.raises(InputTypeError, match="folder must be a path"):
        load_nclimdiv(3)
    with pytest.raises(OptionError, match="one or the other"):
        load_nclimdiv(folder, update=True)


def test_a_download_equals_the_folder_and_is_cached(folder, cache, server):
    pd.testing.assert_frame_equal(load_nclimdiv(cache=cache, url=server.url), load_nclimdiv(folder))
    server.requested.clear()
    pd.testing.assert_frame_equal(load_nclimdiv(cache=cache), load_nclimdiv(folder))
    assert server.requested == []


def test_the_default_cache_is_the_systems(cache, monkeypatch):
    monkeypatch.setattr("pooch.os_cache", lambda project: cache / project)
    load_nclimdiv()
    assert len(list((cache / "diffs_mixed").rglob("climdiv-*"))) == 5


def test_update_fetches_only_a_new_edition(cache, server):
    load_nclimdiv(cache=cache)
    server.requested.clear()
    load_nclimdiv(cache=cache, update=True)
    assert server.requested == ["procdate.txt"]
    server.files = noaa_files("20021204", (2000, 2001, 2002))
    assert load_nclimdiv(cache=cache)["year"].max() == 2001
    assert load_nclimdiv(cache=cache, update=True)["year"].max() == 2002
    assert load_nclimdiv(cache=cache)["year"].max() == 2002


@pytest.mark.parametrize("name", ["procdate.txt", LAST_FILE])
def test_a_file_missing_from_the_server_is_named(cache, server, name):
    del server.files[name]
    with pytest.raises(DownloadError, match=f"{name}: 404"):
        load_nclimdiv(cache=cache)


def test_an_unreadable_edition_date_is_refused(cache, server):
    server.files["procdate.txt"] = b"<html>Down for maintenance</html>"
    with pytest.raises(DownloadError, match="YYYYMMDD"):
        load_nclimdiv(cache=cache)


@pytest.mark.parametrize("states_length", [True, False])
@pytest.mark.parametrize("cut_at", [0, 150, 4 * LINE_LENGTH, 5 * LINE_LENGTH])
def test_a_cut_off_download_does_not_poison_the_cache(folder, cache, server, cut_at, states_length):
    server.cut_at, server.states_length = {LAST_FILE: cut_at}, states_length
    with pytest.raises(DownloadError, match=LAST_FILE):
        load_nclimdiv(cache=cache)
    assert not [path for path in cache.rglob("*") if path.is_file()]
    server.cut_at = {}
    pd.testing.assert_frame_equal(load_nclimdiv(cache=cache), load_nclimdiv(folder))


def test_only_a_download_needs_pooch(folder, cache, monkeypatch):
    monkeypatch.setitem(sys.modules, "pooch", None)
    assert len(load_nclimdiv(folder)) == 72
    with pytest.raises(MissingExtraError, match=r"\[noaa\]"):
        load_nclimdiv(cache=cache)
