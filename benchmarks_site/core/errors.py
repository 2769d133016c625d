"""The errors for which a request is at fault. The API replies with their status and message."""


class RequestError(Exception):
    """A request can't be met, and the message says why."""

    status_code = 400
    retry_after_s: int | None = None


class TooLarge(RequestError):
    """A request's body, or a file in it, is over a limit."""

    status_code = 413


class Refusal(RequestError):
    """One field of a request must be put right, so a form can show the message beside it."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(f"{field}: {message}")
        self.field, self.message = field, message


class NotYet(Refusal):
    """The same request may work later."""

    status_code = 409
