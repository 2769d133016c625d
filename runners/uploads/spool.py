"""Keeps results on disk until the site has confirmed them.

Each result belongs to the site that was set when it was made, and waits in that site's folder under
`sites/`. The spool's root folder holds the results that were made with no site set, which are
marked as such, and those of earlier runners, which did not record their site.
"""

from __future__ import annotations

import contextlib
import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from urllib.parse import quote, unquote

from runners.errors import RunnerError
from runners.lock import locked_folder
from runners.protocol.result import ResultDocument
from runners.uploads.client import Client, RejectedError, site_address

NO_SITE, UNKNOWN_SITE = "none", "unknown"
# A file's name holds its sequence number, these marks and the result's id, so that one atomic
# rename stores them all.
_NO_SITE_MARK, _PUBLIC_MARK = ".nosite", ".public"
_MAX_FILENAME_BYTES = 255


@dataclass
class UploadSummary:
    """Records what happened when a spool's results were uploaded."""

    uploaded_ids: list[str] = field(default_factory=list)
    rejections: list[str] = field(default_factory=list)
    # This maps an agent's attempt to the reason that its result was rejected.
    rejected_attempts: dict[str, str] = field(default_factory=dict)
    # This error stopped the uploads, so the remaining results are still in the spool.
    error: RunnerError | None = None
    # Each reply from the site is paired with whether its upload asked to publish the model.
    replies: list[tuple[dict[str, Any], bool]] = field(default_factory=list)


def _sequence_number(path: Path) -> int:
    digits = re.match(r"[0-9]+", path.name)
    return int(digits.group()) if digits else 0


def _has_mark(path: Path, mark: str) -> bool:
    return mark in path.name.partition("-")[0]


def _attempt_id(body: bytes) -> str | None:
    try:
        attempt = json.loads(body)["attempt"]
    except (ValueError, LookupError, TypeError):
        return None
    return attempt if isinstance(attempt, str) else None


class Spool:
    """Holds the results that wait for one site, with one document in each `.json` file."""

    def __init__(self, folder: Path, site: str = UNKNOWN_SITE) -> None:
        """Opens the spool for a URL or for NO_SITE. The default opens that of earlier runners."""
        self.root = self.folder = folder
        self.site = site
        if site not in (NO_SITE, UNKNOWN_SITE):
            self.site = site_address(site)
            name = quote(self.site, safe="")
            if len(name) > _MAX_FILENAME_BYTES:
                raise RunnerError(f"The site's address is too long to name a folder: {site}")
            self.folder = folder / "sites" / name
        folder.mkdir(parents=True, exist_ok=True)

    def others(self) -> list[Spool]:
        """Returns the spools of the other sites for which results are waiting on this machine."""
        sites = [NO_SITE, UNKNOWN_SITE]
        for folder in sorted(self.root.glob("sites/*")):
            with contextlib.suppress(ValueError):
                sites.append(site_address(unquote(folder.name)))
        spools = (Spool(self.root, site) for site in sites if site != self.site)
        return [spool for spool in spools if spool.waiting()]

    def add(self, document: ResultDocument, public: bool = False) -> None:
        """Writes a result to disk, in a way that survives a power cut.

        With `public`, its upload will ask the site to publish the model's name, if that is new.
        """
        marks = _NO_SITE_MARK if self.site == NO_SITE else ""
        if public:
            marks += _PUBLIC_MARK
        if not self.folder.is_dir():
            self.folder.mkdir(parents=True, exist_ok=True)
            # New folders, too, survive a power cut only once their parents are on disk.
            for parent in (self.folder.parent, self.root):
                with locked_folder(parent) as descriptor:
                    os.fsync(descriptor)
        with locked_folder(self.folder) as folder:
            # Writers hold the lock, so any draft here was left by one that was killed.
            for stale in self.folder.glob("*.draft"):
                stale.unlink()
            # Files are ordered by a counter, because a board's clock can go back.
            number = max(map(_sequence_number, self.waiting()), default=0) + 1
            path = self.folder / f"{number:06}{marks}-{document.id}.json"
            draft = path.with_suffix(".draft")
            try:
                with draft.open("w") as file:
                    json.dump(document.to_json(), file)
                    file.flush()
                    os.fsync(file.fileno())
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)
            # The new name survives a power cut only once the folder is on disk too.
            os.fsync(folder)

    def waiting(self) -> list[Path]:
        """Returns the files of the results that are not uploaded yet, oldest first."""
        paths = self.folder.glob("*.json")
        own_paths = (
            path for path in paths if _has_mark(path, _NO_SITE_MARK) == (self.site == NO_SITE)
        )
        return sorted(own_paths, key=lambda path: (_sequence_number(path), path.name))

    def deliver(self, client: Client, public: bool = False) -> UploadSummary:
        """Uploads the results one at a time, so that a rejected one holds up no other.

        If the client is for another site, the results go there. A result's --public then no longer
        applies, since it was meant for its own site. With `public`, every new name is published.
        """
        delivery = UploadSummary()
        honours_public_mark = self.site in (client.address, NO_SITE)
        for path in self.waiting():
            try:
                body = path.read_bytes()
            except FileNotFoundError:
                continue  # Another runner on this machine has just delivered it.
            publishes = public or (honours_public_mark and _has_mark(path, _PUBLIC_MARK))
            try:
                reply = client.upload(body, publishes)
            except RejectedError as error:
                delivery.rejections.append(f"{error} (kept as {self._move_to_rejected(path)})")
                if attempt := _attempt_id(body):
                    delivery.rejected_attempts[attempt] = str(error)
            except RunnerError as error:
                delivery.error = error
                break
            else:
                delivery.uploaded_ids += [receipt["id"] for receipt in reply["results"]]
                delivery.replies.append((reply, publishes))
                path.unlink(missing_ok=True)
        return delivery

    def _move_to_rejected(self, path: Path) -> Path:
        kept = self.root / "rejected" / path.name
        try:
            kept.parent.mkdir(exist_ok=True)
        except OSError:
            # On a full disk, making a folder fails, but renaming a file still works.
            kept = path.with_suffix(".rejected")
        with contextlib.suppress(FileNotFoundError):
            path.replace(kept)
        return kept
