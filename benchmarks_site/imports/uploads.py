"""Saves a request's files in an import's temporary folder, keeping their relative paths."""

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
from benchmarks_site.imports.reader import InputFile
from benchmarks_site.imports.tables.text import MAX_FILE_BYTES

MAX_BYTES = MAX_FILE_BYTES
# Each part of a multipart body adds a few header lines.
MAX_BODY_BYTES = MAX_BYTES + 4 * 2**20
MAX_FILES: int = settings.MAX_IMPORT_FILES
TOO_LARGE = f"The files are larger than the limit of {MAX_BYTES // 2**20} MiB in all."
_TOO_MANY = f"There are more than {MAX_FILES:,} files. Send them as a zip."
PASTED_NAME = "pasted.txt"
_MAX_NAME_CHARS = 500
_OTHER_FORMS_MAX_FILES = 100


class UploadError(Exception):
    """An upload is rejected. The message is for the user, and `status` is the HTTP status."""

    status = 400


class _UploadTooLargeError(UploadError):
    """An upload has too many bytes or too many files."""

    status = 413


def _clean_path(name: str) -> str:
    """Returns a file name as a relative path, without drives, `..` or control characters."""
    parts = "".join(filter(str.isprintable, name.replace("\\", "/"))).split("/")
    kept = [part for part in parts if part.strip(". ") and not part.endswith(":")]
    return "/".join(kept)[-_MAX_NAME_CHARS:].lstrip("/")


def uploaded_files(import_job: Import) -> list[InputFile]:
    """Returns an import's files, sorted by name so that a browser's order does not matter."""
    files = (
        InputFile(import_job.folder / str(index), name, is_one_of_many="/" in name)
        for index, name in enumerate(import_job.names)
    )
    return sorted(files, key=lambda file: file.name)


class UploadFolder:
    """Adds files to an import that has not been saved yet."""

    def __init__(self, import_job: Import) -> None:
        self.import_job = import_job
        self._used_names: set[str] = set()

    def add_path(self, name: str) -> Path:
        """Registers a file under a unique name, and returns the path to write it to."""
        if len(self._used_names) == MAX_FILES:
            raise _UploadTooLargeError(_TOO_MANY)
        name = _clean_path(name) or PASTED_NAME
        path = PurePosixPath(name)
        numbered_names = (str(path.with_name(f"{path.stem} ({n}){path.suffix}")) for n in count(2))
        while name in self._used_names:
            name = next(numbered_names)
        self._used_names.add(name)
        self.import_job.names.append(name)
        return self.import_job.folder / str(len(self._used_names) - 1)

    def add_text(self, text: str) -> None:
        if text.strip():
            self.add_path(PASTED_NAME).write_text(text, "utf-8", "replace", newline="")

    def add_body(self, request: HttpRequest, name: str) -> None:
        """Saves a request's whole body as one file."""
        if _content_length(request):
            with self.add_path(name).open("wb") as target:
                shutil.copyfileobj(request, target)

    def add_multipart(self, request: HttpRequest) -> QueryDict:
        """Saves the files of a multipart body, and returns its other fields."""
        handler = _FolderUploadHandler(self)
        try:
            fields, _ = _PathKeepingParser(request.META, request, [handler], "utf-8").parse()
        except TooManyFilesSent:
            raise _UploadTooLargeError(_TOO_MANY) from None
        except RequestDataTooBig:
            limit_mib = (settings.DATA_UPLOAD_MAX_MEMORY_SIZE or 0) / 2**20
            raise _UploadTooLargeError(
                f"Text over {limit_mib:g} MiB must be sent as a file."
            ) from None
        except TooManyFieldsSent:
            raise UploadError("The form has too many fields.") from None
        except MultiPartParserError as error:
            raise UploadError(f"The multipart body can't be read: {error}") from None
        finally:
            handler.close()
        return fields

    def check(self) -> None:
        """Raises UploadError if there are no files, or if they are too large in total."""
        if not self.import_job.names:
            raise UploadError("No file or text was sent.")
        if sum(file.path.stat().st_size for file in uploaded_files(self.import_job)) > MAX_BYTES:
            raise _UploadTooLargeError(TOO_LARGE)


def _content_length(request: HttpRequest) -> int:
    stated = request.META.get("CONTENT_LENGTH", "")
    return int(stated) if str(stated).isdecimal() else 0


@contextmanager
def upload_folder_for(import_job: Import, request: HttpRequest) -> Iterator[UploadFolder]:
    """Creates an import's folder, and deletes it on exit unless the import was saved."""
    if _content_length(request) > MAX_BODY_BYTES:
        raise _UploadTooLargeError(TOO_LARGE)
    import_job.folder.mkdir()
    try:
        yield UploadFolder(import_job)
    finally:
        if import_job.pk is None:
            shutil.rmtree(import_job.folder, ignore_errors=True)


class _PathKeepingParser(MultiPartParser):
    """A multipart parser that keeps the folders in file names, which Django's strips."""

    def sanitize_file_name(self, file_name: str) -> str:
        """Keeps the name as it is. That is safe, because files on disk are named by number."""
        return file_name


class _FolderUploadHandler(FileUploadHandler):
    """Writes each file straight to the import's folder, and closes it.

    Django's own handlers would keep all of a folder's thousands of files open.
    """

    def __init__(self, folder: UploadFolder) -> None:
        super().__init__()
        self._folder = folder
        self._target: IO[bytes] | None = None

    def new_file(self, field_name: str, file_name: str, *args: Any, **kwargs: Any) -> None:
        parts = _clean_path(file_name).split("/")
        # Hidden files in a folder are skipped, as the command skips them.
        if not any(part.startswith(".") for part in parts[1:]):
            self._target = self._folder.add_path(file_name).open("wb")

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


class FileCountLimitHandler(FileUploadHandler):
    """Limits the number of files in every form except the import form.

    Django has one limit for all forms, and imports need that one to be high.
    """

    _count = 0

    def new_file(self, *args: Any, **kwargs: Any) -> None:
        self._count += 1
        if self._count > _OTHER_FORMS_MAX_FILES:
            raise TooManyFilesSent(f"The form has more than {_OTHER_FORMS_MAX_FILES} files.")

    def receive_data_chunk(self, raw_data: bytes, start: int) -> bytes:
        return raw_data

    def file_complete(self, file_size: int) -> None:
        return None
