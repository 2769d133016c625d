"""The system file of an MLPerf® submission, which names the hardware for LoadGen's summaries."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

from benchmarks_site.imports.formats.base import Answers, Draft, Source, Supplement
from benchmarks_site.imports.formats.mlperf.entry import System, label, model_fields, place_of, said

TITLE = "MLPerf® system description"


@dataclass
class _Description(Supplement):
    source: Source
    stated: dict[str, str]

    def _logs(self, drafts: list[Draft]) -> Iterator[Draft]:
        """Those filed under its name, and those with no such folder that lie beside it."""
        path = self.source.path
        name = said(path.stem).replace(";", ",")
        for draft in drafts:
            if draft.format == "mlperf-summary":
                system = draft.fields["options"].get("system")
                if system not in (name, None):
                    continue
                log = draft.sources[0].path
                if (
                    place_of(log).root == path.parent.parent
                    if system
                    else log.parent == path.parent
                ):
                    yield draft

    def apply(self, drafts: list[Draft], answers: Answers) -> None:
        stated, logs = self.stated, list(self._logs(drafts))
        system = System(**{f.name: stated.get(f.name, "") for f in fields(System)})
        if not logs:
            self.source.notices.append(
                f"{self.source.name}: this describes a system, and holds no timings. Import it "
                "with its submission's results folder, or beside a LoadGen summary"
            )
        for draft in logs:
            if len(draft.sources) > 1:
                raise self.source.error(
                    f"both this and {draft.sources[1].name} could describe the system of "
                    f"{draft.sources[0].name}. Import only one of them with it"
                )
            try:
                system.describe(draft)
            except ValueError as error:
                raise self.source.error(error) from None
            options = draft.fields["options"]
            division = options.get("division") or stated.get("division", "").lower()
            if model := draft.fields.get("model"):
                draft.fields["model"] = model_fields(model["name"], division)
            label(
                draft,
                system.system_name,
                division=division,
                submitter=options.get("submitter") or stated.get("submitter", ""),
                category=stated.get("status", "").lower(),
            )
            draft.sources.append(self.source)


def detect(source: Source) -> bool:
    is_object = source.is_json and source.text.lstrip()[0] == "{"
    return is_object and (
        source.has('"accelerator_model_name"', '"accelerators_per_node"')
        or source.has('"submitter"', '"system_name"', '"division"')
    )


def read(source: Source) -> Iterator[Supplement]:
    stated = source.json(dict[str, Any])
    yield _Description(source, {name.lower(): said(value) for name, value in stated.items()})
