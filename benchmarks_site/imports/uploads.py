"""Takes a request's files into an import's folder, with the folders that their names have."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import count
from pathlib import Path, PurePosixPath
from typing import IO, Any

from django.conf import settings
from django.core.exceptions import RequestDataTooBig, TooManyFieldsSent, TooManyFilesSent
from django.core.files.uploadhandler import FileUploadHandler
from django.http import HttpRequest, QueryDict
from django.http.multipartparser import MultiPartParser, MultiPartParserError

from benchmarks_site.imports.models import Import
from benchmarks_site.imports.reader import File
from benchmarks_site.imports.tables.text import MAX_FILE_BYTES

MAX_BYTES = MAX_FILE_BYTES
# Each part has a few lines of its own.
MAX_BODY_BYTES = MAX_BYTES + 4 * 2**20
MAX_FILES: int = settings.MAX_IMPORT_FILES
TOO_LARGE = f"The files are larger than the limit of {MAX_BYTES // 2**20} MiB in all."
_TOO_MANY = f"There are more than {MAX_FILES:,} files. Send them as a zip."
PASTED = "pasted.txt"
_MAX_NAME_CHARS = 500
_OTHER_FORMS_MAX_FILES = 100


class UploadError(Exception):
    """The message names the cause."""

    status = 400


class OverLimitError(UploadError):
    status = 413


def _relative(name: str) -> str:
    parts = "".join(filter(str.isprintable, name.replace("\\", "/"))).split("/")
    kept = [part for part in parts if part.strip(". ") and not part.endswith(":")]
    return "/".join(kept)[-_MAX_NAME_CHARS:].lstrip("/")


def files_of(sent: Import) -> list[File]:
    files = (File(sent.folder / str(n), name, "/" in name) for n, name in enumerate(sent.names))
    # In one order, however a browser listed them.
    return sorted(files, key=lambda file: file.name)


class Inbox:
    """Adds files to an import that has not been saved yet."""

    def __init__(self, sent: Import) -> None:
        self.sent = sent
        self._taken: set[str] = set()

    def place_for(self, name: str) -> Path:
        if len(self._taken) == MAX_FILES:
            raise OverLimitError(_TOO_MANY)
        name = _relative(name) or PASTED
        path = PurePosixPath(name)
        others = (str(path.with_name(f"{path.stem} ({n}){path.suffix}")) for n in count(2))
        while name in self._taken:
            name = next(others)
        self._taken.add(name)
        self.sent.names.append(name)
        return self.sent.folder / str(len(self._taken) - 1)

    def add_text(self, text: str) -> None:
        if text.strip():
            self.place_for(PASTED).write_text(text, "utf-8", "replace", newline="")

    def add_body(self, request: HttpRequest, name: str) -> None:
        if _stated_bytes(request):
            with self.place_for(name).open("wb") as target:
                shutil.copyfileobj(request, target)

    def add_parts(self, request: HttpRequest) -> QueryDict:
        """Takes the files of a multipart body, and returns its other fields."""
        handler = _IntoInbox(self)
        try:
            fields, _ = _KeepingFolders(request.META, request, [handler], "utf-8").parse()
        except TooManyFilesSent:
            raise OverLimitError(_TOO_MANY) from None
        except RequestDataTooBig:
            limit_mib = (settings.DATA_UPLOAD_MAX_MEMORY_SIZE or 0) / 2**20
            raise OverLimitError(f"Text over {limit_mib:g} MiB must be sent as a file.") from None
        except TooManyFieldsSent:
            raise UploadError("The form has too many fields.") from None
        except MultiPartParserError as error:
            raise UploadError(f"The multipart body can't be read: {error}") from None
        finally:
            handler.close()
        return fields

    def check(self) -> None:
        if not self.sent.names:
            raise UploadError("No file or text was sent.")
        if sum(file.path.stat().st_size for file in files_of(self.sent)) > MAX_BYTES:
            raise OverLimitError(TOO_LARGE)


def _stated_bytes(request: HttpRequest) -> int:
    stated = request.META.get("CONTENT_LENGTH", "")
    return int(stated) if str(stated).isdecimal() else 0


@contextmanager
def inbox_for(sent: Import, request: HttpRequest) -> Iterator[Inbox]:
    """Its files are deleted again unless the import has been saved by the end."""
    if _stated_bytes(request) > MAX_BODY_BYTES:
        raise OverLimitError(TOO_LARGE)
    sent.folder.mkdir()
    try:
        yield Inbox(sent)
    finally:
        if sent.pk is None:
            shutil.rmtree(sent.folder, ignore_errors=True)


class _KeepingFolders(MultiPartParser):
    def sanitize_file_name(self, file_name: str) -> str:
        """A name is only ever shown. On disk, a file is called by its number."""
        return file_name


class _IntoInbox(FileUploadHandler):
    """Django's own handlers would keep each of a folder's thousands of files open."""

    def __init__(self, inbox: Inbox) -> None:
        super().__init__()
        self._inbox = inbox
        self._target: IO[bytes] | None = None

    def new_file(self, field_name: str, file_name: str, *args: Any, **kwargs: Any) -> None:
        parts = _relative(file_name).split("/")
        # A folder's hidden files are passed over, as they are by the command.
        if not any(part.startswith(".") for part in parts[1:]):
            self._target = self._inbox.place_for(file_name).open("wb")

    def receive_data_chunk(self, raw_data: bytes, start: int) -> None:
        if self._target:
            self._target.write(raw_data)

    def file_complete(self, file_size: int) -> None:
        self.close()

    def upload_interrupted(self) -> None:
        raise MultiPartParserError("it ends in the middle of a file.")

    def close(self) -> None:
        if self._target:
            self._target.close()
        self._target = None


class FewFiles(FileUploadHandler):
    """Django has one limit for all forms, and an import needs it high. This is the others'."""

    _count = 0

    def new_file(self, *args: Any, **kwargs: Any) -> None:
        self._count += 1
        if self._count > _OTHER_FORMS_MAX_FILES:
            raise TooManyFilesSent(f"The form has more than {_OTHER_FORMS_MAX_FILES} files.")

    def receive_data_chunk(self, raw_data: bytes, start: int) -> bytes:
        return raw_data

    def file_complete(self, file_size: int) -> None:
        return None
