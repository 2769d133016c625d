"""Results wait on disk until the site has confirmed them."""

from __future__ import annotations

import contextlib
import json
import os
import re
from dataclasses import dataclass, field
from pathlib import Path

from runners.client import Client, RejectedError
from runners.errors import RunnerError
from runners.lock import locked_folder
from runners.protocol import ResultDocument


@dataclass
class Delivery:
    uploaded_ids: list[str] = field(default_factory=list)
    rejections: list[str] = field(default_factory=list)
    # Why the result of an agent's attempt was rejected, by attempt.
    rejected_attempts: dict[str, str] = field(default_factory=dict)
    # Why the rest is still waiting.
    obstacle: RunnerError | None = None


def _number(path: Path) -> int:
    digits = re.match(r"[0-9]+", path.name)
    return int(digits.group()) if digits else 0


def _attempt(body: bytes) -> str | None:
    try:
        attempt = json.loads(body)["attempt"]
    except (ValueError, LookupError, TypeError):
        return None
    return attempt if isinstance(attempt, str) else None


class Spool:
    """A folder with one result document in each `.json` file."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        folder.mkdir(parents=True, exist_ok=True)

    def add(self, document: ResultDocument) -> None:
        with locked_folder(self.folder) as folder:
            # Writers take turns, so any draft is from one that was killed.
            for stale in self.folder.glob("*.draft"):
                stale.unlink()
            # Counted, since a board's clock can go back.
            number = max(map(_number, self.waiting()), default=0) + 1
            path = self.folder / f"{number:06}-{document.id}.json"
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
        return sorted(self.folder.glob("*.json"), key=lambda path: (_number(path), path.name))

    def deliver(self, client: Client) -> Delivery:
        """Uploads one at a time, so that a document the site rejects holds up no other."""
        delivery = Delivery()
        for path in self.waiting():
            try:
                body = path.read_bytes()
            except FileNotFoundError:
                continue  # Another runner on this machine has just delivered it.
            try:
                receipts = client.post_results(body)
            except RejectedError as error:
                delivery.rejections.append(f"{error} (kept as {self._set_aside(path)})")
                if attempt := _attempt(body):
                    delivery.rejected_attempts[attempt] = str(error)
            except RunnerError as error:
                delivery.obstacle = error
                break
            else:
                delivery.uploaded_ids += [receipt["id"] for receipt in receipts]
                path.unlink(missing_ok=True)
        return delivery

    def _set_aside(self, path: Path) -> Path:
        kept = self.folder / "rejected" / path.name
        try:
            kept.parent.mkdir(exist_ok=True)
        except OSError:
            # A full disk has no room for a folder, but has for another name.
            kept = path.with_suffix(".rejected")
        with contextlib.suppress(FileNotFoundError):
            path.replace(kept)
        return kept
