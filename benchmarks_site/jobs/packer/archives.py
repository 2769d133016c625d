"""Takes a model and its external weights out of a zip. Nothing else in it is unpacked."""

import lzma
import shutil
import stat
import unicodedata
import zipfile
import zlib
from contextlib import suppress
from pathlib import Path, PurePosixPath

from benchmarks_site.core.encodings import decode_bytes
from runners.errors import RunnerError
from runners.formats import DEFAULT_FORMAT, FORMATS
from runners.formats.loading import model_class

_UTF8_FLAG, _ENCRYPTED_FLAG = 0x800, 0x1
_DAMAGE = (zipfile.BadZipFile, zlib.error, lzma.LZMAError, EOFError, UnicodeError)


def is_zip(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(4) in (b"PK\x03\x04", b"PK\x05\x06")


def _plain_path(name: str) -> PurePosixPath:
    # PowerShell writes backslashes, and macOS splits accents from their letters.
    return PurePosixPath(unicodedata.normalize("NFC", name.replace("\\", "/")))


def _path_of(member: zipfile.ZipInfo) -> PurePosixPath:
    name = member.filename
    if not member.flag_bits & _UTF8_FLAG:
        # Most archivers write UTF-8 without saying so, and zipfile then reads it as cp437. A name
        # that cp437 can't hold came from the zip's extra field for Unicode, and is right already.
        with suppress(UnicodeEncodeError):
            name = str(decode_bytes(name.encode("cp437"), ["utf_8", "cp437"]))
    return _plain_path(name)


class _Archive:
    def __init__(self, archive: zipfile.ZipFile, limit_bytes: int) -> None:
        self._archive, self._limit_bytes, self._taken_bytes = archive, limit_bytes, 0
        self.members = {_path_of(m): m for m in archive.infolist() if not m.is_dir()}

    def model_path(self) -> PurePosixPath:
        suffixes = [entry.suffix for entry in FORMATS.values() if entry.model_class]
        wanted = " or ".join(suffixes)
        # macOS adds a hidden twin, ._NAME, for every file.
        found = [p for p in self.members if p.suffix.lower() in suffixes and p.name[0] != "."]
        if not found:
            raise RunnerError(
                f"The zip holds no {wanted} file. If it is a PyTorch or Keras checkpoint, export "
                f"it to {FORMATS[DEFAULT_FORMAT].title} first."
            )
        if len(found) > 1:
            names = ", ".join(repr(str(path)) for path in sorted(found)[:5])
            raise RunnerError(
                f"The zip holds {len(found)} {wanted} files ({names}). Leave only one."
            )
        return found[0]

    def extract(self, path: PurePosixPath, target: Path) -> None:
        member = self.members[path]
        if member.flag_bits & _ENCRYPTED_FLAG:
            raise RunnerError("The zip is protected by a password. Make it again without one.")
        if stat.S_ISLNK(member.external_attr >> 16):
            raise RunnerError(f"{str(path)!r} is a link. Put the file itself in the zip.")
        # zipfile reads no further than the stated size, so that can be trusted.
        self._taken_bytes += member.file_size
        if self._taken_bytes > self._limit_bytes:
            limit = f"{self._limit_bytes / 2**30:g} GiB"
            raise RunnerError(f"Unpacked, the model is larger than the limit of {limit}.")
        target.parent.mkdir(parents=True, exist_ok=True)
        with self._archive.open(member) as source, target.open("wb") as file:
            shutil.copyfileobj(source, file, 2**20)


def _unzip(archive: _Archive, folder: Path) -> Path:
    inside = archive.model_path()
    path = folder / inside.name
    archive.extract(inside, path)
    # find_weight_files refuses any location outside the model's folder.
    for location in model_class(path).find_weight_files(path):
        wanted = inside.parent / _plain_path(location)
        if wanted not in archive.members:
            raise RunnerError(
                f"The weight file {location!r} is not in the zip. Put it beside {inside.name}."
            )
        archive.extract(wanted, folder / location)
    return path


def unzip_model(path: Path, folder: Path, limit_bytes: int) -> Path:
    """Returns the model's path in `folder`."""
    try:
        with zipfile.ZipFile(path) as archive:
            return _unzip(_Archive(archive, limit_bytes), folder)
    except _DAMAGE as error:
        raise RunnerError(f"The zip is damaged or cut short ({error}). Make it again.") from None
    except NotImplementedError:
        raise RunnerError(
            "The zip is compressed in a way that can't be read here, such as Windows Explorer's "
            "Deflate64. Make it again with: python -m zipfile -c model.zip FOLDER"
        ) from None
