"""timm's results-imagenet.csv: the accuracy of the models in its benchmark tables."""

import re
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass

from benchmarks_site.imports.formats.base import Answers, Draft, Source, Supplement, tidy
from benchmarks_site.imports.tables.table import Columns, Row, has_columns
from benchmarks_site.imports.tables.text import NotOursError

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
class Accuracies(Supplement):
    source: Source
    # By architecture and shape, and then by the weights' tag.
    scores: dict[tuple[str, str], dict[str, _Score]]

    def _give(self, draft: Draft, tag: str, score: _Score) -> None:
        draft.fields["accuracy"] = {"top1": tidy(score.top1_percent / 100)}
        draft.fields["runtime"]["settings"] |= {"weights": tag or None, **vars(score)}
        draft.notes.append(
            f"Accuracy is from timm's table{f', for the weights {tag}' * bool(tag)}, and not from "
            f"this run. Top-5 is {score.top5_percent:g}%."
        )
        draft.sources.append(self.source)

    def apply(self, drafts: list[Draft], answers: Answers) -> None:
        timed = [draft for draft in drafts if draft.format == "timm"]
        wanted, open_choices, absent = answers.get("weights", "").strip().lower(), [], 0
        for draft in timed:
            model = draft.fields["model"]
            tags = self.scores.get((model["name"].lower(), model.get("shape")), {})
            named = draft.fields["runtime"]["settings"].get("weights", "")
            only = min(tags) if len(tags) == 1 else None
            tag = (named or "").lower() or (wanted if wanted and wanted in tags else only)
            if tag is not None and tag in tags:
                self._give(draft, tag, tags[tag])
            elif tags and not named:
                open_choices.append(f"{model['name']} has {', '.join(sorted(tags)[:5])}")
            else:
                absent += 1
        notices = {
            "this gives accuracy, and holds no timings. Import it together with one of timm's "
            "benchmark-infer tables": not timed,
            f"accuracy is left unknown for {len(open_choices)} of the results, which have several "
            f"sets of weights{f' and none named {wanted}' * bool(wanted)}. Give the tag as "
            f"the weights. For example, {min(open_choices, default='')}": open_choices,
            f"it has no row for {absent} of the results, at their image size": absent,
        }
        self.source.notices += [f"{self.source.name}: {text}" for text in notices if notices[text]]


def _percent(row: Row, column: str) -> float:
    value = row.number(column)
    if value is None or not 0 <= value <= 100:
        raise row.error(f"{row.text(column)[:40]!r} is not a percentage", column)
    return value


def detect(source: Source) -> bool:
    return has_columns(source.text, *_COLUMNS.required)


def read(source: Source) -> Iterator[Supplement]:
    if has_columns(source.text, "top1_diff") or _OTHER_IMAGES.match(source.path.name.lower()):
        raise NotOursError(
            f"{source.name}: this is accuracy on other images than ImageNet's validation set. "
            "Only results-imagenet.csv is read"
        )
    scores: dict[tuple[str, str], dict[str, _Score]] = defaultdict(dict)
    has_end = has_columns(source.text, "model", "interpolation")
    for row in source.table(_COLUMNS).rows:
        if has_end and "interpolation" not in row.cells:
            raise row.error("this row is cut short", "interpolation")
        name, _, tag = row.name("model").lower().partition(".")
        pixels = row.integer("img_size")
        score = _Score(_percent(row, "top1"), _percent(row, "top5"))
        if scores[name, f"3x{pixels}x{pixels}"].setdefault(tag, score) != score:
            raise row.error("an earlier row gives these weights another accuracy", "top1")
    yield Accuracies(source, scores)
