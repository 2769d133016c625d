"""Reads a zip file or an xlsx workbook, without letting it expand past the size limit."""

import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, BinaryIO
from zipfile import ZIP_DEFLATED, ZIP_STORED, BadZipFile, ZipFile, ZipInfo

from benchmarks_site.imports.tables import text
from benchmarks_site.imports.tables.text import BadFileError, NotImportableError

MAX_MEMBERS = 20_000
_CHUNK_BYTES = 2**18
_DIRECTORY_ENTRY = b"PK\x01\x02"
_HAS_PASSWORD = 0x1
# zipfile has no single exception for a damaged file.
_DAMAGE_ERRORS = (
    BadZipFile,
    zlib.error,
    EOFError,
    OSError,
    ValueError,
    OverflowError,
    RuntimeError,
)


@dataclass
class UnpackedSize:
    """How much one file has unpacked so far, including the workbooks inside it."""

    members: int = 0
    unpacked_bytes: int = 0
    # This is counted separately, since any number of cells can show one stored string.
    sheet_text_bytes: int = 0


class Archive:
    """An open zip file whose size and number of members are within the limits."""

    def __init__(self, file: BinaryIO, name: str, unpacked: UnpackedSize) -> None:
        self.file, self.name, self.unpacked = file, name, unpacked
        # zipfile would make an object of every entry, whatever number the file declares.
        file.seek(0)
        chunks = iter(lambda: file.read(_CHUNK_BYTES), b"")
        self._check_count(sum(chunk.count(_DIRECTORY_ENTRY) for chunk in chunks))
        with self._reporting_damage():
            self._zip = ZipFile(file)
        self.members = self._zip.infolist()
        # The first count misses an entry that starts at the very end of a chunk.
        self._check_count(len(self.members))
        unpacked_bytes = unpacked.unpacked_bytes + sum(m.file_size for m in self.members)
        if unpacked_bytes > text.MAX_FILE_BYTES:
            raise NotImportableError(f"{name}: unpacked, it is {text.too_large_phrase()}")
        unpacked.members += len(self.members)
        unpacked.unpacked_bytes = unpacked_bytes
        self._by_path = {m.filename.replace("\\", "/").lower(): m for m in self.members}

    def _check_count(self, count: int) -> None:
        if self.unpacked.members + count > MAX_MEMBERS:
            raise NotImportableError(
                f"{self.name}: it holds more than the limit of {MAX_MEMBERS} files"
            )

    def find(self, path: str) -> ZipInfo | None:
        """Returns the member at this path, in any letter case."""
        return self._by_path.get(path.lower())

    def _damage_error(self, cause: object) -> BadFileError:
        return BadFileError(f"{self.name}: the file is damaged or cut short ({str(cause)[:100]})")

    @contextmanager
    def _reporting_damage(self) -> Iterator[None]:
        try:
            yield
        except _DAMAGE_ERRORS as error:
            raise self._damage_error(str(error) or "it ends early") from None

    def open(self, member: ZipInfo) -> IO[bytes]:
        """Opens a member. Reading stops at its declared size, so the limit on that holds."""
        if member.flag_bits & _HAS_PASSWORD:
            raise BadFileError(f"{self.name}: it has a password. Unpack it first.")
        # With any other method, zipfile expands all that it reads at once.
        if member.compress_type not in (ZIP_STORED, ZIP_DEFLATED):
            raise BadFileError(f"{self.name}: it is not compressed with Deflate. Unpack it first.")
        return self._zip.open(member)

    def chunks(self, member: ZipInfo) -> Iterator[bytes]:
        """Yields a member's bytes in pieces, and raises BadFileError if they are damaged."""
        with self._reporting_damage(), self.open(member) as file:
            while chunk := file.read(_CHUNK_BYTES):
                yield chunk
