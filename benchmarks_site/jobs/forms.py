"""The lab's forms. They only read what was typed: jobs/ decides whether it can be done."""

import re
import shlex
from itertools import takewhile
from typing import Any

import msgspec
from django import forms

from benchmarks_site.core.errors import Refusal
from benchmarks_site.core.models import Chore
from benchmarks_site.fleet.models import Owner
from benchmarks_site.fleet.roles import Role
from benchmarks_site.fleet.tokens import check_new_token
from benchmarks_site.jobs.model_choice import store_samples
from benchmarks_site.jobs.packer.client import FIELD_NAMES
from benchmarks_site.jobs.planning import usable_stations
from benchmarks_site.jobs.sweeps import SweepRequest
from benchmarks_site.jobs.uploads import model_files_for, size_limit
from runners.benchmark.configurations import PRECISIONS
from runners.benchmark.effort import EFFORTS
from runners.benchmark.options import (
    CHOICE_NAMES,
    OPTIONS,
    RUNTIME_OPTIONS,
    RUNTIME_OPTIONS_HELP,
    OptionError,
    parse_choices,
)
from runners.formats.onnx import zoo
from runners.protocol.result import MAX_NAME_CHARS, MAX_TEXT_CHARS, check_name
from runners.setting_names import use_field_names
from runners.worker.runtimes import DEFAULT_RUNTIME, RUNTIMES

_USUAL_BATCHES = (1, 2, 4, 8, 16, 32, 64)


def _ticks(choices: Any, **options: Any) -> forms.MultipleChoiceField:
    return forms.MultipleChoiceField(
        choices=choices, widget=forms.CheckboxSelectMultiple, **options
    )


def _model_choices() -> list[Any]:
    files = model_files_for(Role.MEMBER).filter(state=Chore.State.READY).order_by("-uploaded_at")
    uploads = [(f.pk, f"{f} ({f.filename}, {f.uploaded_at:%Y-%m-%d %H:%M})") for f in files]
    groups = [("Uploaded", uploads), ("The zoo, with random weights", [(n, n) for n in zoo.NAMES])]
    return [group for group in groups if group[1]]


def _runtime_choices() -> list[tuple[str, str]]:
    stations = usable_stations().filter(is_present=True)
    installed = {runtime for station in stations for runtime in station.runtimes}
    return [(name, name if name in installed else f"{name} (on no device)") for name in RUNTIMES]


def _device_choices() -> list[tuple[int, str]]:
    return [
        (station.device_id, f"{station}{'' if station.machine.is_online else ', offline'}")
        for station in usable_stations().filter(is_present=True)
    ]


def _words(text: str) -> list[str]:
    return re.findall(r"[^\s,;]+", text)


def _without_flags(text: str, flag: str, separator: str) -> str:
    """Reads flags pasted from a command, such as `--value a=1 --value b=2`, as a field's text."""
    if not text.startswith("--"):
        return text
    try:
        words = iter(shlex.split(text))
    except ValueError:
        raise forms.ValidationError("A quotation mark is not closed.") from None
    arguments = []
    for word in words:
        name, _, argument = word.partition("=")
        if name != flag:
            raise forms.ValidationError(f"This field takes {flag}, and not {word[:40]!r}.")
        arguments.append(argument or next(words, ""))
    if not all(arguments):
        raise forms.ValidationError(f"Nothing follows {flag}.")
    return separator.join(arguments)


def form_field_for(request_field: str) -> str:
    """Returns the field of a SweepForm in which a field of a SweepRequest is filled in."""
    return "samples" if request_field == "inputs" else request_field


def _sentence(help_text: str) -> str:
    return f"{help_text[0].upper()}{help_text[1:]}."


def _option_fields() -> dict[str, forms.Field]:
    fields: dict[str, forms.Field] = {
        name: forms.CharField(
            required=False,
            max_length=MAX_TEXT_CHARS,
            label=option.label,
            help_text=f"Such as {option.example}. {_sentence(option.help)}",
        )
        for name, option in OPTIONS.items()
    }
    fields[RUNTIME_OPTIONS] = forms.CharField(
        required=False,
        max_length=MAX_TEXT_CHARS,
        label="Runtime settings",
        help_text="Such as cuda_graph=off,on, with a space before the next. "
        + _sentence(f"each is {RUNTIME_OPTIONS_HELP}"),
    )
    return fields


def form_values(request: SweepRequest) -> dict[str, Any]:
    """Returns what to put in a SweepForm's fields for it to make this request."""
    return {
        **msgspec.structs.asdict(request),
        "batches": [n for n in request.batches if n in _USUAL_BATCHES],
        "other_batches": ", ".join(str(n) for n in request.batches if n not in _USUAL_BATCHES),
        **{name: " ".join(map(str, getattr(request, name))) for name in CHOICE_NAMES},
    }


class SweepForm(forms.Form):
    model = forms.ChoiceField(choices=_model_choices)
    shapes = forms.CharField(
        required=False,
        label="Input shapes",
        help_text="For dynamic dimensions other than the batch, such as ids=1x128,mask=1x128.",
    )
    values = forms.CharField(
        required=False,
        label="Input values",
        help_text="For inputs that decide how much work is done, such as "
        "sr=16000; scales=0.667,1,0.8.",
    )
    samples = forms.FileField(
        required=False,
        max_length=255,
        widget=forms.FileInput({"accept": ".npz"}),
        label="Your own inputs",
        help_text="An .npz file with an array for each input. A detector needs one, since it finds "
        "nothing in noise. The samples set the shapes, and calibrate int8.",
    )
    # The hash of samples that the site has already, so that an error elsewhere does not lose them.
    inputs = forms.CharField(required=False)
    runtimes = _ticks(
        _runtime_choices,
        initial=[DEFAULT_RUNTIME],
        error_messages={"required": "Tick one or more."},
    )
    precisions = _ticks(
        [(name, name) for name in PRECISIONS],
        required=False,
        help_text="With none ticked, the file’s own.",
    )
    batches = _ticks(
        [(size, str(size)) for size in _USUAL_BATCHES],
        required=False,
        label="Batch sizes",
        help_text="With none ticked, the model’s own.",
    )
    other_batches = forms.CharField(
        required=False, label="Other batch sizes", help_text="Such as 3, 128."
    )
    devices = _ticks(
        _device_choices, required=False, help_text="With none ticked, all that can run it."
    )
    rate = forms.FloatField(
        required=False,
        label="Requests a second",
        help_text="Each device gets single requests at random, and their waits are timed too. "
        "With none, calls run back to back.",
    )
    effort = forms.ChoiceField(
        choices=[(e.name, f"{e.name}: {e.processes} processes") for e in EFFORTS.values()],
        initial="standard",
    )
    profile = forms.BooleanField(
        required=False,
        label="Profile each layer",
        help_text="In a separate pass, after the timing.",
    )
    watched = forms.BooleanField(
        required=False,
        label="Watch this sweep",
        help_text="It runs again on any device that comes back with a new driver or runtime.",
    )

    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        before = list(takewhile(lambda name: name != "devices", self.fields))
        self.fields.update(_option_fields())
        self.order_fields([*before, *CHOICE_NAMES])

    def kept_samples(self) -> str:
        """Returns the hash of the samples to offer again, unless they are what was refused."""
        if not self.is_bound:
            return str(self.initial.get("inputs", ""))
        return "" if "samples" in self.errors else str(self.cleaned_data["inputs"])

    def add_refusal(self, refusal: Refusal) -> None:
        self.add_error(form_field_for(refusal.field), refusal.message)

    def _keep_samples(self) -> None:
        upload, kept = self.cleaned_data.get("samples"), self.cleaned_data.get("inputs", "")
        try:
            kept = store_samples(upload).sha256 if upload else kept
        except Refusal as refusal:
            self.add_refusal(refusal)
        self.cleaned_data["inputs"] = kept

    def clean(self) -> None:
        self._keep_samples()
        for name in CHOICE_NAMES:
            text = self.cleaned_data.get(name, "")
            # A runtime's setting has commas between its own values.
            words = re.sub(r",\s+", ",", text).split() if name == RUNTIME_OPTIONS else _words(text)
            try:
                with use_field_names(FIELD_NAMES):
                    self.cleaned_data[name] = parse_choices({name: words}).get(name, [])
            except OptionError as error:
                self.add_error(name, f"{error}.")

    def clean_shapes(self) -> str:
        return _without_flags(self.cleaned_data["shapes"], "--shape", ",")

    def clean_values(self) -> str:
        return _without_flags(self.cleaned_data["values"], "--value", ";")

    def clean_options(self) -> str:
        return _without_flags(self.cleaned_data[RUNTIME_OPTIONS], "--option", " ")

    def clean_other_batches(self) -> list[str]:
        words = _words(self.cleaned_data["other_batches"])
        for word in words:
            if not word.isdecimal() or len(word) > 18:
                raise forms.ValidationError(f"{word[:40]!r} is not a batch size.")
        return words

    def request(self) -> SweepRequest:
        given = self.cleaned_data
        return SweepRequest(
            model=int(given["model"]) if given["model"].isdecimal() else given["model"],
            runtimes=given["runtimes"],
            precisions=given["precisions"],
            batches=sorted(map(int, given["batches"] + given["other_batches"])),
            effort=given["effort"],
            shapes=given["shapes"],
            devices=list(map(int, given["devices"])),
            rate=given["rate"],
            profile=given["profile"],
            watched=given["watched"],
            from_zoo=given["model"] in zoo.NAMES,
            values=given["values"],
            inputs=given["inputs"],
            **{name: given[name] for name in CHOICE_NAMES},
        )


class UploadForm(forms.Form):
    file = forms.FileField(
        max_length=255,
        widget=forms.FileInput({"accept": ".onnx,.zip"}),
        help_text=f"An ONNX file, or a zip of one with its external weights. Up to {size_limit()}.",
    )
    name = forms.CharField(
        max_length=MAX_NAME_CHARS,
        help_text="Its name on the charts. A known name gets this as its newest file.",
    )
    public = forms.BooleanField(
        required=False,
        help_text="Shows a new name and its results to visitors. A name that the site knows "
        "stays as it is, whether public or private.",
    )


class RunnerForm(forms.Form):
    name = forms.CharField(
        max_length=MAX_NAME_CHARS, help_text="Shown beside its results, such as lab-jetson."
    )
    contributor = forms.BooleanField(
        required=False,
        label="An outside contributor",
        help_text="Its results wait for approval, and it takes no jobs.",
    )
    again = forms.BooleanField(
        required=False,
        label="Another token for a known runner",
        help_text="Its results will continue that runner’s points.",
    )

    def clean(self) -> None:
        given = self.cleaned_data
        if "name" not in given:
            return
        try:
            check_name("The name", given["name"])
            check_new_token(given["name"], is_staff=False, needs_approval=given["contributor"])
        except ValueError as error:
            raise forms.ValidationError({"name": str(error)}) from None
        known = Owner.objects.filter(kind=Owner.Kind.RUNNER, name=given["name"])
        if known.exists() and not given["again"]:
            raise forms.ValidationError(
                {"name": "A runner has this name. Choose another, or tick the last box."}
            )
