"""Registers hardware and models with Django's admin."""

from typing import Any

from django import forms
from django.contrib import admin
from django.http import HttpRequest

from benchmarks_site.catalog.lookup import add_aliases, find_entry, is_private_model_name
from benchmarks_site.catalog.models import (
    Graph,
    Hardware,
    HardwareAlias,
    LoadedReference,
    Model,
    ModelAlias,
)
from benchmarks_site.catalog.names import name_key
from benchmarks_site.catalog.shipped import is_shipped_model


class _EntryForm(forms.ModelForm[Any]):
    """Refuses a name that is a spelling of another entry's name."""

    def clean_name(self) -> str:
        name: str = self.cleaned_data["name"]
        other = find_entry(type(self.instance), name)
        if other is not None and other != self.instance:
            raise forms.ValidationError(f"This is a spelling of {other}. Choose another name.")
        return name


class _ModelEntryForm(_EntryForm):
    """Also refuses to make a model private if it ships with the site."""

    def clean(self) -> dict[str, Any]:
        data, model = self.cleaned_data, self.instance
        if data.get("is_private"):
            names = [data.get("name", "")]
            if model.pk and not model.is_private:
                names += model.aliases.values_list("name", flat=True)
            # A later release may ship a name that a private model already has.
            names = [name for name in names if not is_private_model_name(name)]
            if shipped := next(filter(is_shipped_model, names), None):
                self.add_error("is_private", f"{shipped} ships with the site, so it stays public.")
        return data


class _EntryAdmin(admin.ModelAdmin[Any]):
    """Makes sure that an entry's own name is always among its aliases."""

    form: type[_EntryForm] = _EntryForm
    search_fields = ["name", "aliases__name"]

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        add_aliases(form.instance, [form.instance.name])


class _HardwareAliasForm(forms.ModelForm[HardwareAlias]):
    """Can publish a name, but not hide one. Only a merge also hides the snapshots that use it."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.fields["is_private"].disabled = not self.instance.is_private


class HardwareAliasInline(admin.TabularInline[HardwareAlias, Hardware]):
    model = HardwareAlias
    form = _HardwareAliasForm
    extra = 1


class ModelAliasInline(admin.TabularInline[ModelAlias, Model]):
    model = ModelAlias
    extra = 1


class GraphInline(admin.TabularInline[Graph, Model]):
    model = Graph
    max_num = 0
    can_delete = False
    readonly_fields = ["sha256", "variant", "parameters", "macs_per_item", "shape"]


@admin.register(Hardware)
class HardwareAdmin(_EntryAdmin):
    list_display = ["name", "kind", "rated_power_w", "memory_gb", "launched"]
    list_filter = ["kind"]
    inlines = [HardwareAliasInline]

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        obj.edited_fields = sorted({*obj.edited_fields, *form.changed_data})
        super().save_model(request, obj, form, change)

    def save_related(self, request: HttpRequest, form: Any, formsets: Any, change: bool) -> None:
        super().save_related(request, form, formsets, change)
        # Whoever can see an entry sees its own name, and links to it use that name.
        form.instance.aliases.filter(key=name_key(form.instance.name)).update(is_private=False)


@admin.register(Model)
class ModelAdmin(_EntryAdmin):
    form = _ModelEntryForm
    list_display = ["name", "title", "usual_shape", "is_private"]
    list_filter = ["is_private"]
    inlines = [ModelAliasInline, GraphInline]

    def save_model(self, request: HttpRequest, obj: Any, form: Any, change: bool) -> None:
        obj.edited = obj.edited or form.has_changed()
        if form.initial.get("is_private"):
            # Shipped data is skipped if a private model has its name. The name may be free now, so
            # this makes the next start load the shipped tables again.
            LoadedReference.objects.all().delete()
        super().save_model(request, obj, form, change)
