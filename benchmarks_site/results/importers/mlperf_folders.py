"""What a file's place in an MLPerf® submission says of it.

A result is at DIVISION/SUBMITTER/results/SYSTEM/MODEL/SCENARIO/performance/run_N/.
"""

import re
from dataclasses import dataclass, field
from pathlib import PurePosixPath

from benchmarks_site.results.importers.mlperf_entry import said
from benchmarks_site.results.mlperf import scenario_named

_DIVISIONS = ("closed", "open", "network")
_NOT_RESULTS = ("compliance", "audit", "documentation", "measurements", "code")
_ROUND = re.compile(r"(?:inference_results_|submissions_inference_)?(v\d{1,2}\.\d)(?:-\w+)?")


@dataclass
class Place:
    # The submitter's folder, which holds systems/.
    root: PurePosixPath | None = None
    model: str = ""
    scenario: str | None = None
    options: dict[str, str] = field(default_factory=dict)
    # What kind of log it is, if it is not a result.
    aside: str = ""


def _submission(above: tuple[str, ...]) -> dict[str, str]:
    """From the folders down to the submitter's."""
    if len(above) < 2 or above[-2].lower() not in _DIVISIONS:
        return {}
    rounds = [match[1] for part in above[-4:-2] if (match := _ROUND.fullmatch(part.lower()))]
    return {
        "round": rounds[-1] if rounds else "",
        "division": above[-2].lower(),
        "submitter": said(above[-1]),
    }


def place_of(path: PurePosixPath) -> Place:
    parts = path.parent.parts
    lower = [part.lower() for part in parts]
    for at in reversed(range(len(parts))):
        section, below = lower[at], lower[at + 4 :]
        if section != "results" and section not in _NOT_RESULTS:
            continue
        options = _submission(parts[:at])
        scenario = scenario_named(parts[at + 3]) if at + 3 < len(parts) else None
        # Anyone may have a folder named code or results.
        if scenario and (options or below):
            place = Place(PurePosixPath(*parts[:at]), said(parts[at + 2]), scenario, options)
            options["system"] = said(parts[at + 1])
            if section != "results":
                place.aside = section
            elif below[:1] != ["performance"] or "ranging" in below:
                place.aside = "ranging" if "ranging" in below else (below or ["documentation"])[0]
            elif below[1:] and below[1] != "run_1":
                options["run"] = said(below[1].removeprefix("run_"))
            return place
        if options and section != "results":
            return Place(options=options, aside=section)
    return Place()
