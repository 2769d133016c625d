class Refusal(Exception):
    """A request that can't be met. `field` is the part of it to put right."""

    def __init__(self, field: str, message: str) -> None:
        super().__init__(f"{field}: {message}")
        self.field, self.message = field, message


class NotYet(Refusal):
    """The same request may work later."""
