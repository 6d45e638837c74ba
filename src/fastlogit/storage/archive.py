"""The container of a model file: an uncompressed zip of one JSON document and some .npy arrays."""

import json
import math
import os
import secrets
import shutil
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, BinaryIO
from zipfile import ZIP_STORED, ZipFile, ZipInfo

from numpy.lib import format as npy

from fastlogit.data.requests import Array
from fastlogit.storage.values import is_plain

DOCUMENT = "model.json"


def write(path: str | os.PathLike[str], document: Any, arrays: Mapping[str, Array]) -> None:
    with _replacing(path) as file, ZipFile(file, "w") as archive:
        archive.writestr(_entry(DOCUMENT), json.dumps(document, allow_nan=False))
        for name, array in arrays.items():
            with archive.open(_entry(name), "w", force_zip64=array.nbytes > 2**30) as member:
                npy.write_array(member, array, version=(1, 0), allow_pickle=False)


class Reader:
    """Reads each member at most once, so time and memory are bounded by the size of the file."""

    def __init__(self, file: BinaryIO) -> None:
        self.archive = ZipFile(file)
        entries = self.archive.infolist()
        if any(e.compress_type != ZIP_STORED or e.compress_size != e.file_size for e in entries):
            raise ValueError("It has compressed members.")
        if sum(entry.file_size for entry in entries) > file.seek(0, os.SEEK_END):
            raise ValueError("Its members claim more bytes than it has.")
        self.unread = {entry.filename: entry for entry in entries}

    def document(self) -> Any:
        return json.loads(self.archive.read(self.unread.pop(DOCUMENT)))

    def array(self, name: str) -> Array:
        entry = self.unread.pop(name)
        with self.archive.open(entry) as member:
            if npy.read_magic(member) != (1, 0):
                raise ValueError(f"{name} is not a version 1.0 array.")
            shape, _, dtype = npy.read_array_header_1_0(member)
            n_bytes = entry.file_size - member.tell()
            hollow = 0 in shape and max(shape) > entry.file_size
            if not is_plain(dtype) or hollow or math.prod(shape) * dtype.itemsize != n_bytes:
                raise ValueError(f"{name} claims {dtype} of shape {shape} in {n_bytes} bytes.")
            member.seek(0)
            array = npy.read_array(member, allow_pickle=False)  # at its end, zip checks the CRC
        return array.astype(dtype.newbyteorder("="), copy=False)


def _entry(name: str) -> ZipInfo:
    """A member with nothing of the clock or the platform in it."""
    entry = ZipInfo(name, date_time=(1980, 1, 1, 0, 0, 0))
    entry.create_system, entry.external_attr = 3, 0o100644 << 16
    return entry


@contextmanager
def _replacing(path: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """A new file that takes the place of `path` only once all of it is on the disk."""
    target = Path(os.path.realpath(path))  # a link stays a link
    if target.exists() and not target.is_file():
        raise OSError(f"{os.fspath(path)!r} is a folder or a device. Give the name of a file.")
    temporary = target.with_name(f".fastlogit-{secrets.token_hex(8)}.tmp")
    try:
        with open(temporary, "xb") as file:
            with suppress(OSError):  # there may be no earlier file, or no permissions to keep
                shutil.copymode(target, temporary)
            yield file
            file.flush()
            os.fsync(file.fileno())
        os.replace(temporary, target)
    except OSError as error:
        if error.errno is None:
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None
    finally:
        with suppress(OSError):
            temporary.unlink()
