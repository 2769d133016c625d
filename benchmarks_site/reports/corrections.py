"""What staff fill in to correct the record. The pages and the API check it the same way."""

from django import forms

from benchmarks_site.catalog.locking import exclusive_transaction
from benchmarks_site.catalog.models import Hardware, Price
from runners.protocol import MAX_TEXT_CHARS


def _text(label: str, help_text: str = "", required: bool = True) -> forms.CharField:
    return forms.CharField(
        label=label,
        help_text=help_text,
        required=required,
        max_length=MAX_TEXT_CHARS,
        widget=forms.Textarea({"rows": 2}),
    )


class RetractionForm(forms.Form):
    reason = _text("Reason", "Shown to everyone who can see the result.")


class PriceForm(forms.ModelForm[Price]):
    source = _text("Source", "Where you saw it: an address, an invoice or a quote.")
    note = _text("Note", required=False)

    class Meta:
        model = Price
        fields = [
            *("kind", "usd", "units", "date", "source"),
            *("provider", "instance", "region", "note", "assumed"),
        ]
        widgets = {"date": forms.DateInput({"type": "date"}, "%Y-%m-%d")}

    def add_to(self, hardware: Hardware) -> bool:
        """Returns False, and adds nothing, if the same price is in force already."""
        price = self.save(commit=False)
        with exclusive_transaction():
            same_day = hardware.prices.filter(date=price.date, withdrawn_reason="")
            if any(other.quote == price.quote for other in same_day):
                return False
            price.hardware = hardware
            price.save()
        return True
