"""The two results that a comparison is asked for."""

import re
from uuid import UUID

from django import forms

from benchmarks_site.reports.fields import OneValue

_ID = re.compile(r"[0-9a-f]{8}(?:-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)


def _parse_id(text: str) -> UUID:
    """People paste a result's address as often as its id."""
    if found := _ID.search(text):
        return UUID(found[0])
    raise forms.ValidationError(f"{text[:200]!r} is not a result's id or address.")


class CompareForm(forms.Form):
    a = OneValue(_parse_id, "The id of the result to start from.")
    b = OneValue(_parse_id, "The id of the result to hold against it.")
