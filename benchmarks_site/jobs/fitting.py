"""The fit check of a model on the site, with the compiler's errors that it has stored."""

from typing import Any

from django import forms

from benchmarks_site.analysis.fit import FLOAT_BITS, SIZE_ERROR, Fit, Target, check_fit
from benchmarks_site.catalog.models import Model
from benchmarks_site.catalog.targets import find_target, parse_size
from benchmarks_site.fleet.roles import Role
from benchmarks_site.jobs.errors import Refusal
from benchmarks_site.jobs.outlines import graph_of_model
from benchmarks_site.results.models import Result
from benchmarks_site.results.visibility import only_visible, visible_hardware
from runners.protocol import MAX_COUNT


def compiler_log(given: str, model: Model | None, target: Target, role: Role) -> tuple[str, str]:
    """The log to go by, and words for where it is from: the one given, else the latest stored."""
    if model and target.rules == "ncs" and not given.strip():
        failures = only_visible(Result.objects.filter(status=Result.Status.FAILED), role).filter(
            series__model=model, series__hardware__name=target.name
        )
        for result in failures.order_by("-measured_at", "-id").iterator():
            if SIZE_ERROR.search(result.reason):
                return result.reason, f"result {result.uuid} of {result.measured_at:%Y-%m-%d}"
    return given, "the log"


class FitForm(forms.Form):
    target = forms.CharField(help_text="Hardware from the catalogue, or an Ethos-U.")
    precision = forms.ChoiceField(
        required=False,
        choices=[("", "its own"), *((name, name) for name in FLOAT_BITS)],
        help_text="By default, the file's or the target's own.",
    )
    batch = forms.IntegerField(required=False, min_value=1, max_value=MAX_COUNT)
    memory = forms.CharField(required=False, help_text="Such as 2MiB. An Ethos-U needs it.")
    shapes = forms.CharField(required=False, help_text="For dynamic inputs, such as ids=1x128.")
    log = forms.CharField(
        required=False,
        label="Compiler's error",
        help_text="From mvNCCompile. By default, the latest that was imported.",
    )

    def clean_memory(self) -> int | None:
        try:
            return parse_size(self.cleaned_data["memory"]) if self.cleaned_data["memory"] else None
        except ValueError as error:
            raise forms.ValidationError(str(error)) from None

    def fit(self, model: Model, role: Role) -> Fit:
        """Raises Refusal."""
        given: dict[str, Any] = self.cleaned_data
        try:
            target = find_target(given["target"], given["memory"], visible_hardware(role))
            graph = graph_of_model(model, role, given["shapes"])
            log, log_source = compiler_log(given["log"], model, target, role)
            precision = given["precision"] or None
            return check_fit(graph, target, precision, given["batch"], log, log_source)
        except ValueError as error:
            raise Refusal("target", str(error)) from None
