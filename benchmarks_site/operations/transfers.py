"""Teaches Waitress about model files, which are far larger than anything else that it carries."""

import copy
import shutil

from django.conf import settings
from waitress.channel import HTTPChannel
from waitress.parser import HTTPRequestParser
from waitress.utilities import Error, RequestEntityTooLarge

MODEL_UPLOAD_PATHS = ("/api/v1/models/", "/model-files/new/")
_FORM_OVERHEAD_BYTES = 2**20
_TURN_BYTES = 4 * 2**20


class _NoRoom(Error):
    code = 507
    reason = "Insufficient Storage"


def _refusal(size_bytes: int) -> Error | None:
    if size_bytes >= settings.MAX_MODEL_BYTES + _FORM_OVERHEAD_BYTES:
        limit_gib = settings.MAX_MODEL_BYTES / 2**30
        return RequestEntityTooLarge(f"A model may be up to {limit_gib:g} GiB on this site.")
    # Waitress holds the whole body while Django copies the file out of it.
    if 2 * size_bytes > shutil.disk_usage(settings.FILE_UPLOAD_TEMP_DIR).free:
        return _NoRoom("The site's disk is too full: an upload needs twice its size for a while.")
    return None


class _Parser(HTTPRequestParser):
    """Waitress stores a body before Django sees it, so the limit for each route is set here."""

    path: str
    _refusal: Error | None = None

    def parse_header(self, header_plus: bytes) -> None:
        super().parse_header(header_plus)
        if str(self.command) == "POST" and self.path in MODEL_UPLOAD_PATHS:
            self.adj = copy.copy(self.adj)
            self.adj.max_request_body_size = settings.MAX_MODEL_BYTES + _FORM_OVERHEAD_BYTES
            self._refusal = _refusal(self.content_length)

    def received(self, data: bytes) -> int:
        consumed = super().received(data)
        if self._refusal is not None:
            self.error, self.completed = self._refusal, True
        if self.error is not None:
            # Waitress would invite the body that it has just refused.
            self.expect_continue = False
        return consumed


class TransferChannel(HTTPChannel):
    parser_class = _Parser
    _sent_this_turn_bytes = 0

    def send(self, data: bytes, do_close: bool = True) -> int:
        """One thread serves every socket, and stays with one for as long as it takes data."""
        if self._sent_this_turn_bytes >= _TURN_BYTES:
            self._sent_this_turn_bytes = 0
            return 0
        sent_bytes = super().send(data, do_close)
        self._sent_this_turn_bytes += sent_bytes
        return sent_bytes
