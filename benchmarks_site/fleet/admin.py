from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest
from rest_framework_api_key.admin import APIKeyModelAdmin
from rest_framework_api_key.models import APIKey

from benchmarks_site.catalog.admin import AppendOnlyPriceAdmin
from benchmarks_site.fleet.models import Device, DevicePrice, Owner, Token
from benchmarks_site.fleet.tokens import check_new_token

# The library's own keys open nothing here.
admin.site.unregister(APIKey)


@admin.register(Owner)
class OwnerAdmin(admin.ModelAdmin[Owner]):
    list_display = ["name", "kind"]
    list_filter = ["kind"]
    search_fields = ["name"]


@admin.register(Device)
class DeviceAdmin(admin.ModelAdmin[Device]):
    list_display = ["hardware", "owner", "name", "fingerprint"]
    readonly_fields = ["hardware", "owner", "fingerprint"]

    def has_add_permission(self, request: HttpRequest) -> bool:
        return False


@admin.register(DevicePrice)
class DevicePriceAdmin(AppendOnlyPriceAdmin):
    list_display = ["device", "kind", "usd", "assumed", "date", "in_force"]


class TokenForm(forms.ModelForm[Token]):
    def clean(self) -> dict[str, Any]:
        data = self.cleaned_data
        # Changing a token's kind is deliberate, so only a new one is held to its owner's others.
        owner = None if self.instance.pk else data.get("owner")
        try:
            check_new_token(
                owner.name if owner else "",
                is_staff=data["is_staff"],
                needs_approval=data["needs_approval"],
            )
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None
        return data


@admin.register(Token)
class TokenAdmin(APIKeyModelAdmin):
    form = TokenForm
    list_display: Any = [
        *("prefix", "name", "owner", "is_staff", "needs_approval", "created", "revoked")
    ]
