"""Reads an MLPerf® submission's system file, which names the hardware for LoadGen's summaries."""

from collections.abc import Iterator
from dataclasses import dataclass, fields
from typing import Any

from benchmarks_site.imports.formats.base import Answers, Draft, Source, Supplement
from benchmarks_site.imports.formats.mlperf.entry import (
    SystemDescription,
    add_options,
    clean_text,
    model_fields,
    parse_path,
)

TITLE = "MLPerf® system description"


@dataclass
class _SystemFile(Supplement):
    """A system file, which adds its hardware and runtime to the summaries that ran on it."""

    source: Source
    stated: dict[str, str]

    def _matching_logs(self, drafts: list[Draft]) -> Iterator[Draft]:
        """Yields the logs filed under this system's name, and unfiled logs in its folder."""
        path = self.source.path
        name = clean_text(path.stem).replace(";", ",")
        for draft in drafts:
            if draft.format == "mlperf-summary":
                system = draft.fields["options"].get("system")
                if system not in (name, None):
                    continue
                log = draft.sources[0].path
                if (
                    parse_path(log).root == path.parent.parent
                    if system
                    else log.parent == path.parent
                ):
                    yield draft

    def apply(self, drafts: list[Draft], answers: Answers) -> None:
        stated, logs = self.stated, list(self._matching_logs(drafts))
        system = SystemDescription(
            **{f.name: stated.get(f.name, "") for f in fields(SystemDescription)}
        )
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
                system.add_to(draft)
            except ValueError as error:
                raise self.source.error(error) from None
            options = draft.fields["options"]
            division = options.get("division") or stated.get("division", "").lower()
            if model := draft.fields.get("model"):
                draft.fields["model"] = model_fields(model["name"], division)
            add_options(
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
    yield _SystemFile(source, {name.lower(): clean_text(value) for name, value in stated.items()})
