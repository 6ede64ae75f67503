"""The container: an uncompressed zip of one JSON document and .npy arrays."""

import io
import json
import math
import os
import shutil
import stat
import uuid
import zipfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from importlib import metadata
from itertools import chain
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np

from diffs_mixed.base.text import quoted
from diffs_mixed.base.typing import Array
from diffs_mixed.exceptions import InputTypeError, StorageError
from diffs_mixed.storage.kinds import Contents
from diffs_mixed.storage.migrations import VERSION, migrate

FORMAT = "diffs_mixed fit"

_DOCUMENT = "fit.json"
_FURTHER = "further_outcomes"  # a list of documents like the first outcome's
_ARRAY_TYPES = ("<f8", "<i8", "|b1")
_FIRST_NAME_AT = 30  # bytes into a zip file


def _file_name(path: Any) -> str:
    name = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(name, str):
        raise InputTypeError(f"path must be a file name or a Path, not {type(name).__name__}.")
    return name


def _located(name: str) -> Path:
    """The file behind `~` and any links, which need not exist yet."""
    target = Path(os.path.realpath(os.path.expanduser(name)))
    # Unlike exists(), stat() reports a loop of links.
    with suppress(FileNotFoundError):
        if not stat.S_ISREG(target.stat().st_mode):
            raise OSError("it is a folder or a device. Give the name of a file")
    if not target.parent.is_dir():
        raise OSError(f"the folder {str(target.parent)!r} does not exist")
    return target


def write_archive(path: Any, first: Contents, *others: Contents) -> None:
    """The file is complete or as it was before, whenever the writing stops."""
    name = _file_name(path)
    header = {"format": FORMAT, "version": VERSION, "written_by": metadata.version("diffs_mixed")}
    further = {_FURTHER: [each.document for each in others]} if others else {}
    text = json.dumps(header | first.document | further, allow_nan=False)
    try:
        with _replacing(_located(name)) as file, zipfile.ZipFile(file, "w") as archive:
            # A ZipInfo has a fixed date, so the same fit gives the same bytes.
            archive.writestr(zipfile.ZipInfo(_DOCUMENT), text)
            for key, array in chain(*(each.arrays.items() for each in (first, *others))):
                with archive.open(zipfile.ZipInfo(key), "w", force_zip64=True) as member:
                    np.lib.format.write_array(member, array, (1, 0), allow_pickle=False)
    except (OSError, ValueError) as error:
        raise StorageError(f"Cannot save to {name!r}: {_reason(error)}.") from error


@contextmanager
def _replacing(target: Path) -> Iterator[BinaryIO]:
    draft = target.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if target.exists():
                shutil.copymode(target, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(draft, target)
    finally:
        draft.unlink(missing_ok=True)


def _reason(error: Exception) -> str:
    return getattr(error, "strerror", None) or str(error).rstrip(".")


def _member(archive: zipfile.ZipFile, name: str) -> bytes:
    # Nothing is inflated, so a small file cannot fill the memory.
    if archive.getinfo(name).compress_type != zipfile.ZIP_STORED:
        raise ValueError(f"{name} was compressed after it was saved")
    return archive.read(name)


def _array(archive: zipfile.ZipFile, name: str) -> Array:
    content = _member(archive, name)
    stream = io.BytesIO(content)
    np.lib.format.read_magic(stream)
    shape, fortran, dtype = np.lib.format.read_array_header_1_0(stream)
    if dtype.str not in _ARRAY_TYPES:
        raise ValueError(f"{name} holds {dtype}, which is no plain number")
    values = np.frombuffer(content, dtype, math.prod(shape), stream.tell())
    return values.reshape(shape, order="F" if fortran else "C").copy()


@contextmanager
def open_archive(path: Any, known_keys: set[str]) -> Iterator[list[Contents]]:
    """Each outcome's contents in the present version. Whatever fails within counts as damage."""
    path = _file_name(path)
    name = repr(path)
    try:
        file = _located(path).open("rb")
    except (OSError, ValueError) as error:
        raise StorageError(f"Cannot load {name}: {_reason(error)}.") from error
    with file:
        start = file.read(_FIRST_NAME_AT + len(_DOCUMENT))
        begins_as_ours = start[_FIRST_NAME_AT:] == _DOCUMENT.encode()
        if not begins_as_ours and not zipfile.is_zipfile(file):
            raise _foreign(name, start)
        try:
            with zipfile.ZipFile(file) as archive:
                members = archive.namelist()
                if not begins_as_ours and _DOCUMENT not in members:
                    raise _foreign(name, start)
                document = json.loads(_member(archive, _DOCUMENT))
                version = _readable_version(document, name)
                arrays = {m: _array(archive, m) for m in members if m.endswith(".npy")}
            further = document.pop(_FURTHER, [])
            documents = [migrate(version, each, arrays) for each in (document, *further)]
            # To pass over such a key would be to predict from another model than the saved one.
            if unknown := {*chain(*documents)} - known_keys - {"format", "version", "written_by"}:
                raise StorageError(
                    f"{name} holds {quoted(sorted(unknown))}, which this release of diffs_mixed "
                    f"does not know. {_upgrade(document)}"
                )
            yield [Contents(each, arrays) for each in documents]
        except StorageError:
            raise
        except Exception as error:  # zipfile, json, numpy and pandas each have their own
            raise StorageError(
                f"{name} is cut off or damaged ({type(error).__name__}: {_reason(error)[:200]}). "
                "Copy it again from its source, or save the fit again."
            ) from error


def _foreign(name: str, start: bytes) -> StorageError:
    what = "is not a file from results.save()"
    if not start:
        return StorageError(f"{name} is empty, so it {what}, or was cut off.")
    if start.startswith(b"\x80"):
        return StorageError(f"{name} {what}. It looks like a pickle, which load never opens.")
    return StorageError(f"{name} {what}, or was cut off.")


def _readable_version(document: Any, name: str) -> int:
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise StorageError(f"{name} is not a file from results.save().")
    version = document["version"]
    if type(version) is not int or version < 1:
        raise ValueError(f"its version is {version!r}")
    if version > VERSION:
        raise StorageError(
            f"{name} has version {version} of the format, and this release of diffs_mixed reads "
            f"up to version {VERSION}. {_upgrade(document)}"
        )
    return version


def _upgrade(document: Mapping[str, Any]) -> str:
    return (
        f"Upgrade it to the release that wrote the file ({document.get('written_by')}) or a later "
        "one, from where you installed this one."
    )
