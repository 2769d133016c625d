"""Defines the errors that a bad request causes. The API replies with their status and message."""


class RequestError(Exception):
    """The request can't be carried out, and the message says why."""

    status_code = 400
    retry_after_s: int | None = None


class TooLargeError(RequestError):
    """A request's body, or a file in it, is over a limit."""

    status_code = 413


class RequestFieldError(RequestError):
    """One field of a request is not valid. A form shows the message beside that field."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(f"{field}: {message}")
        self.field, self.message = field, message


class NotReadyError(RequestFieldError):
    """A field refers to something that is not ready, so the same request may work later."""

    status_code = 409
