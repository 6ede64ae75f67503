"""NOAA's monthly climate by US climate division: find its files, or fetch and cache them."""

import os
import re
import tempfile
from pathlib import Path

import pandas as pd

from diffs_mixed.base.extras import import_extra
from diffs_mixed.datasets._nclimdiv_files import ELEMENTS, Element, read_files
from diffs_mixed.exceptions import DownloadError, InputError, InputTypeError, OptionError

NOAA_URL = "https://www.ncei.noaa.gov/pub/data/cirs/climdiv/"
_EDITION_FILE = "procdate.txt"


def load_nclimdiv(
    folder: str | os.PathLike[str] | None = None,
    *,
    cache: str | os.PathLike[str] | None = None,
    update: bool = False,
    url: str | None = None,
) -> pd.DataFrame:
    """Monthly climate since 1895 in the 344 climate divisions of the contiguous United States.

    Parameters
    ----------
    folder : path, optional
        Read NOAA's five files from this folder, taking the newest of each, and download nothing.
        By default they are downloaded once and cached, which needs the ``noaa`` extra.
    cache : path, optional
        Where downloads are kept. By default, ``diffs_mixed`` in the system's cache folder.
    update : bool
        Ask the server for its current edition even if the cache holds one.
    url : str, optional
        The address of a mirror of NOAA's folder.

    Returns
    -------
    DataFrame
        Columns ``division`` (four digits, as text), ``state``, ``year``, ``month``, ``tavg``
        (°F), ``pcpn`` (inches), the Palmer indices ``pdsi``, ``phdi`` and ``zndx``, and
        ``season``. Missing months, such as the rest of the current year, are NaN.

    Notes
    -----
    Source: NOAA National Centers for Environmental Information, nClimDiv; public domain.
    """
    if folder is not None:
        if cache is not None or update or url is not None:
            raise OptionError(
                "folder reads local files, while cache, update and url are for downloads. "
                "Give one or the other."
            )
        return read_files(_find_files(_as_path("folder", folder)))

    if cache is None:
        cache = import_extra("pooch", "noaa").os_cache("diffs_mixed")
    editions_folder = _as_path("cache", cache) / "nclimdiv"
    cached = [path.name for path in editions_folder.glob("[0-9]" * 8) if _is_complete(path)]
    if cached and not update:
        return read_files(_edition_files(editions_folder / max(cached)))
    return _load_current_edition(NOAA_URL if url is None else url, editions_folder)


def _as_path(name: str, value: object) -> Path:
    if not isinstance(value, str | os.PathLike):
        raise InputTypeError(f"{name} must be a path, not {value!r}.")
    return Path(value).expanduser()


def _find_files(folder: Path) -> dict[Element, Path]:
    """The newest file of each element in a user's folder."""
    if not folder.is_dir():
        raise InputError(f"{folder} is not a folder. Give the one that holds NOAA's five files.")
    paths = {}
    for element in ELEMENTS:
        # Browsers add ".txt" when they save these files.
        pattern = re.compile(rf"climdiv-{element.file_tag}-v[\d.]+-(\d{{8}})(\.txt)?")
        matches = [(pattern.fullmatch(path.name), path) for path in folder.iterdir()]
        dated = [(match[1], path) for match, path in matches if match]
        if not dated:
            raise InputError(
                f"{folder} has no file named {element.file_name('YYYYMMDD')}, for "
                f"{element.column}. Download it from {NOAA_URL} and keep its name."
            )
        paths[element] = max(dated)[1]
    return paths


def _edition_files(edition_folder: Path) -> dict[Element, Path]:
    return {
        element: edition_folder / element.file_name(edition_folder.name) for element in ELEMENTS
    }


def _is_complete(edition_folder: Path) -> bool:
    return all(path.is_file() for path in _edition_files(edition_folder).values())


def _load_current_edition(url: str, editions_folder: Path) -> pd.DataFrame:
    editions_folder.mkdir(parents=True, exist_ok=True)
    # NOAA's files change monthly, so no checksum can be pinned. Instead they enter the cache only
    # after all five have been read and found whole.
    with tempfile.TemporaryDirectory(dir=editions_folder, prefix="download-") as staging:
        edition_folder = editions_folder / _fetch_edition(url, Path(staging))
        cached = _edition_files(edition_folder)
        if _is_complete(edition_folder):
            return read_files(cached)
        staged = {
            element: _download(url, path.name, Path(staging)) for element, path in cached.items()
        }
        try:
            climate = read_files(staged)
        except InputError as error:
            raise DownloadError(f"The download from {url} is damaged. {error}") from error
        edition_folder.mkdir(exist_ok=True)
        for element, path in staged.items():
            path.replace(cached[element])
    return climate


def _fetch_edition(url: str, staging: Path) -> str:
    """The date that ends the names of the server's current files."""
    text = _download(url, _EDITION_FILE, staging).read_text("ascii", errors="replace").strip()
    if not re.fullmatch(r"\d{8}", text):
        raise DownloadError(
            f"{_EDITION_FILE} at {url} should hold a date as YYYYMMDD, not {text[:40]!r}. "
            "Download the five files yourself and give load_nclimdiv their folder."
        )
    return text


def _download(url: str, name: str, folder: Path) -> Path:
    pooch = import_extra("pooch", "noaa")
    address = f"{url.rstrip('/')}/{name}"
    try:
        pooch.HTTPDownloader(timeout=60)(address, str(folder / name), None)
    except OSError as error:  # the base of every error of requests
        raise DownloadError(
            f"Could not download {address}: {error}. Try again, or download the five files "
            "yourself and give load_nclimdiv their folder."
        ) from error
    return folder / name
