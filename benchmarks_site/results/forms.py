"""What staff fill in to correct the record. The pages and the API check it the same way."""

from django import forms

from runners.protocol.result import MAX_TEXT_CHARS


def text_field(label: str, help_text: str = "", required: bool = True) -> forms.CharField:
    return forms.CharField(
        label=label,
        help_text=help_text,
        required=required,
        max_length=MAX_TEXT_CHARS,
        widget=forms.Textarea({"rows": 2}),
    )


class RetractionForm(forms.Form):
    reason = text_field("Reason", "Shown to everyone who can see the result.")
