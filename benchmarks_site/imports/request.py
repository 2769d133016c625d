"""What a person says about their files: the format, and answers. Checked before any is read."""

import re
from collections.abc import Mapping

import msgspec

from benchmarks_site.imports.answers import QUESTIONS, parse_answer
from benchmarks_site.imports.formats.registry import FORMATS, tool_of

FORMAT_NAMES = sorted({*FORMATS, *map(tool_of, FORMATS)})
_SPELLINGS: dict[str, str | None] = {
    # These say how a table is saved, and not whose columns it has.
    **dict.fromkeys(("", "auto", "tsv", "xlsx", "excel", "zip", "json")),
    **dict.fromkeys(("benchmark-app", "openvino-benchmark-app"), "openvino"),
    **dict.fromkeys(("loadgen", "mlperf-loadgen", "mlperf-inference"), "mlperf"),
    **dict.fromkeys(("onnxruntime-perf-test", "ort-perf-test", "perf-test"), "onnxruntime-perf"),
    **dict.fromkeys(("tvm-debug", "tvm-debug-executor", "debug-executor"), "tvm"),
    **dict.fromkeys(("ncsdk", "mvnc"), "mvncprofile"),
    "optimum-benchmark": "optimum",
    "ort": "onnxruntime",
    "ort-profile": "onnxruntime-profile",
    "results": "csv",
    "tensorrt": "trtexec",
}


class Asked(msgspec.Struct, frozen=True):
    # None has it detected.
    format: str | None = None
    answers: dict[str, str] = {}
    # For single files, by name. These win over those for all.
    by_file: dict[str, dict[str, str]] = {}
    # Whether the model names that are new to the site are published.
    public: bool = False


class AnswerError(ValueError):
    """An answer is not valid. The message starts with the name of its question."""

    def __init__(self, question: str, problem: str) -> None:
        super().__init__(f"{question}: {problem}")
        self.question, self.problem = question, problem


def parse_format(text: str) -> str | None:
    """Raises ValueError."""
    name = re.sub(r"[\s_]+", "-", text.strip().lower())
    if name not in _SPELLINGS and name not in FORMAT_NAMES:
        raise ValueError(f"{text[:100]!r} is not one of: {', '.join(FORMAT_NAMES)}")
    return _SPELLINGS.get(name, name)


def check_answers(given: Mapping[str, str | None]) -> dict[str, str]:
    """Returns the answers that are not blank, or raises AnswerError for a bad one."""
    answers = {name: text.strip() for name, text in given.items() if text and text.strip()}
    for name, text in answers.items():
        if name not in QUESTIONS:
            raise AnswerError(name[:100], f"no such answer. There are: {', '.join(QUESTIONS)}")
        try:
            parse_answer(name, text)
        except ValueError as error:
            raise AnswerError(name, str(error)) from None
    return answers
