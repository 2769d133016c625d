import math
import re
from collections import defaultdict
from dataclasses import dataclass
from itertools import combinations
from statistics import fmean
from typing import Any

from benchmarks_site.imports.formats.base import Answers, Draft, Source, Supplement, tidy

# A log prints two decimals of the figure that its report holds in full.
_ROUNDING_MS = 0.0051


def _tool(draft: Draft) -> str:
    return draft.format.partition("-")[0]


def _mean_ms(draft: Draft) -> float | None:
    runs = draft.fields.get("runs") or []
    samples_ms = [sample_ms for run in runs for sample_ms in run["samples_ms"]]
    stated_ms = draft.fields.get("latency_mean_ms") or draft.fields.get("latency_p50_ms")
    return fmean(samples_ms) if samples_ms else stated_ms


def _fill(fields: dict[str, Any], others: dict[str, Any]) -> None:
    for name, value in others.items():
        if isinstance(value, dict) and isinstance(fields.get(name), dict):
            _fill(fields[name], value)
        elif fields.get(name) in (None, "", [], "unknown"):
            fields[name] = value


def _absorb(draft: Draft, other: Draft) -> None:
    _fill(draft.fields, other.fields)
    draft.hints = other.hints | draft.hints
    draft.calls_per_s = draft.calls_per_s or other.calls_per_s
    draft.notes += other.notes
    draft.warnings += other.warnings
    draft.sources += other.sources


def _agree(first: Draft, second: Draft) -> bool:
    means_ms = _mean_ms(first), _mean_ms(second)
    if first.format == second.format or not means_ms[0] or not means_ms[1]:
        return False
    stated = [
        (draft.fields.get("batch"), draft.fields.get("model", {}).get("name"))
        for draft in (first, second)
    ]
    if any(ours and theirs and ours != theirs for ours, theirs in zip(*stated, strict=True)):
        return False
    rates = [draft.fields.get("throughput_per_s") for draft in (first, second)]
    if rates[0] and rates[1] and not math.isclose(rates[0], rates[1], rel_tol=1e-3, abs_tol=0.01):
        return False
    return math.isclose(means_ms[0], means_ms[1], rel_tol=1e-4, abs_tol=_ROUNDING_MS)


def join_twins(drafts: list[Draft], order: list[str]) -> list[Draft]:
    """Two kinds of a tool's file, in one folder, with the same latency, are of the same run.

    Where they differ, the format that is earlier in `order` wins.
    """
    groups = defaultdict(list)
    for draft in drafts:
        if "-" in draft.format and draft.origin != "published":
            groups[_tool(draft), draft.sources[0].path.parent].append(draft)
    absorbed: set[int] = set()
    for group in groups.values():
        if len({draft.format for draft in group}) == 1:
            continue
        group.sort(key=lambda draft: order.index(draft.format))
        joined: set[tuple[int, str]] = set()
        for first, second in combinations(group, 2):
            is_free = not absorbed & {id(first), id(second)}
            if is_free and (id(first), second.format) not in joined and _agree(first, second):
                _absorb(first, second)
                absorbed.add(id(second))
                joined.add((id(first), second.format))
    return [draft for draft in drafts if id(draft) not in absorbed]


def _words(source: Source) -> set[str]:
    return set(re.findall(r"[^\W_]+", source.path.stem.lower()))


def beside(source: Source, drafts: list[Draft]) -> list[Draft]:
    """The runs in the same folder. Of several, those whose file shares most words of its name."""
    folder, words = source.path.parent, _words(source)
    near = [draft for draft in drafts if draft.sources[0].path.parent == folder]
    shared = [max(len(words & _words(other)) for other in draft.sources) for draft in near]
    most = max(shared, default=0)
    return [draft for draft, count in zip(near, shared, strict=True) if count == most]


def stand_alone(draft: Draft) -> Draft:
    """Gives a profile that came with no timed run the only latency that it has."""
    fields = draft.fields
    total_ms = fields.get("profile", {}).get("call_ms")
    total_ms = total_ms or tidy(sum(layer.get("time_ms") or 0 for layer in fields["layers"]))
    fields |= {"latency_mean_ms": total_ms, "timing_scope": "device"}
    # So that it never replaces the point of a run that was timed without the profiler.
    fields["options"] = fields.get("options", {}) | {"profiled": True}
    draft.warnings.append(
        "The latency is the profile's total. A profiler adds time of its own and leaves out "
        "what happens between layers, so a plain run may differ."
    )
    return draft


@dataclass
class LayerTable(Supplement):
    """A file of layers. It joins its tool's run, or else becomes a result of its own."""

    source: Source
    tool: str
    # With `layers`, `profile`, `runtime` and whatever else the file says, but no latency.
    draft: Draft

    def apply(self, drafts: list[Draft], answers: Answers) -> None:
        self.draft.sources = [self.source]
        ours = [d for d in drafts if _tool(d) == self.tool and "-" in d.format]
        runs = beside(self.source, ours)
        is_taken = any(self.source.format == s.format for run in runs for s in run.sources)
        if len(runs) == 1 and not is_taken:
            # The file has more digits, and whole names, where a log has the same table.
            runs[0].fields |= {name: self.draft.fields[name] for name in ("layers", "profile")}
            _absorb(runs[0], self.draft)
            return
        if runs:
            why = (
                f"could belong to {len(runs)} runs" if runs[1:] else "are the second for their run"
            )
            self.source.notices.append(
                f"{self.source.name}: these layers {why}, so they are a result of their own. "
                "To join them to a run, import them with that run alone."
            )
        self.draft.format = self.tool
        drafts.append(stand_alone(self.draft))
