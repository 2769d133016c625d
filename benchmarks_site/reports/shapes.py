"""Words a model's input shapes for titles and captions."""

# About what fits beside a model's name in a title.
MAX_TITLE_CHARS = 40


def shape_in_brief(shape: str) -> str:
    """Shortens a long list of inputs' shapes to its first, and a count of the others."""
    first, *others = shape.split(";")
    if len(shape) <= MAX_TITLE_CHARS or not others:
        return shape
    return f"{first} and {len(others)} more input{'s' if len(others) > 1 else ''}"
