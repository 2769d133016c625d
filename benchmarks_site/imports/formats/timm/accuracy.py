"""Reads timm's results-imagenet.csv, which gives the accuracy of the models in its benchmarks."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks_site.imports.formats.base import Answers, Draft, Source, Supplement, trim_float
from benchmarks_site.imports.tables.table import Columns, TableRow, has_columns
from benchmarks_site.imports.tables.text import NotImportableError

TITLE = "timm accuracy table"
_COLUMNS = Columns(
    required=("model", "img_size", "top1", "top5"),
    optional=("top1_err", "top5_err", "param_count", "crop_pct", "cropt_pct", "interpolation"),
    numbers={"top1": {"%": 1}, "top5": {"%": 1}, "img_size": {}, "crop_pct": {}, "param_count": {}},
    dates=(),
)
_OTHER_IMAGES = re.compile(r"results-(?:imagenet-(?:a|r|real)\b|imagenetv2|sketch)")


@dataclass(frozen=True)
class _Score:
    top1_percent: float
    top5_percent: float


@dataclass
class _AccuracyTable(Supplement):
    """The scores in an accuracy table, which are added to timm's benchmark results."""

    source: Source
    # The scores are keyed by architecture and shape, and then by the weights' tag.
    scores: dict[tuple[str, str], dict[str, _Score]]

    def _add_accuracy(self, draft: Draft, tag: str, score: _Score) -> None:
        draft.fields["accuracy"] = {"top1": trim_float(score.top1_percent / 100)}
        draft.fields["runtime"]["settings"] |= {"weights": tag or None, **vars(score)}
        for_weights = f", for the weights {tag}" if tag else ""
        draft.notes.append(
            f"Accuracy is from timm's table{for_weights}, and not from "
            f"this run. Top-5 is {score.top5_percent:g}%."
        )
        draft.sources.append(self.source)

    def apply(self, drafts: list[Draft], answers: Answers) -> None:
        timed = [draft for draft in drafts if draft.format == "timm"]
        wanted = answers.get("weights", "").strip().lower()
        ambiguous, missing_count = [], 0
        for draft in timed:
            model = draft.fields["model"]
            tags = self.scores.get((model["name"].lower(), model.get("shape")), {})
            stated_tag = draft.fields["runtime"]["settings"].get("weights", "")
            only_tag = min(tags) if len(tags) == 1 else None
            tag = (stated_tag or "").lower() or (wanted if wanted and wanted in tags else only_tag)
            if tag is not None and tag in tags:
                self._add_accuracy(draft, tag, tags[tag])
            elif tags and not stated_tag:
                ambiguous.append(f"{model['name']} has {', '.join(sorted(tags)[:5])}")
            else:
                missing_count += 1
        notices = []
        if not timed:
            notices.append(
                "this gives accuracy, and holds no timings. Import it together with one of timm's "
                "benchmark-infer tables"
            )
        if ambiguous:
            none_named = f" and none named {wanted}" if wanted else ""
            notices.append(
                f"accuracy is left unknown for {len(ambiguous)} of the results, which have several "
                f"sets of weights{none_named}. Give the tag as the weights. "
                f"For example, {min(ambiguous)}"
            )
        if missing_count:
            notices.append(f"it has no row for {missing_count} of the results, at their image size")
        self.source.notices += [f"{self.source.name}: {text}" for text in notices]


def _percent(row: TableRow, column: str) -> float:
    value = row.number(column)
    if value is None or not 0 <= value <= 100:
        raise row.error(f"{row.text(column)[:40]!r} is not a percentage", column)
    return value


def detect(source: Source) -> bool:
    return has_columns(source.text, *_COLUMNS.required)


def read(source: Source) -> Iterator[Supplement]:
    if has_columns(source.text, "top1_diff") or _OTHER_IMAGES.match(source.path.name.lower()):
        raise NotImportableError(
            f"{source.name}: this is accuracy on other images than ImageNet's validation set. "
            "Only results-imagenet.csv is read"
        )
    scores: dict[tuple[str, str], dict[str, _Score]] = defaultdict(dict)
    has_last_column = has_columns(source.text, "model", "interpolation")
    for row in source.table(_COLUMNS).rows:
        if has_last_column and "interpolation" not in row.cells:
            raise row.error("this row is cut short", "interpolation")
        name, _, tag = row.name("model").lower().partition(".")
        pixels = row.integer("img_size")
        score = _Score(_percent(row, "top1"), _percent(row, "top5"))
        if scores[name, f"3x{pixels}x{pixels}"].setdefault(tag, score) != score:
            raise row.error("an earlier row gives these weights another accuracy", "top1")
    yield _AccuracyTable(source, scores)
