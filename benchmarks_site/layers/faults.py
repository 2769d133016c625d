"""Finds time that need not be spent, such as in unusually slow layers or ones left unfused."""

from bisect import bisect_left
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from statistics import median

from benchmarks_site.core.formatting import count, figure
from benchmarks_site.layers import operators
from benchmarks_site.layers.findings import Case, Kind
from benchmarks_site.layers.operators import fusable_into, has_wiring
from benchmarks_site.layers.phrases import label, ms, short, subject, times
from benchmarks_site.layers.roofline import has_cycles
from benchmarks_site.layers.rows import LayerRow, known_sum, slowest_first, time_of

# Similar layers are within this factor in work and in intensity.
_ALIKE = 4
_NEIGHBOURS = 8


@dataclass(frozen=True)
class Pace:
    expected_ms: float
    peer_count: int


def counts_flops(row: LayerRow) -> bool:
    """The work of any other layer is the bytes that it moves."""
    return row.op is None or operators.is_product(row.op) or not row.moved_mb


def _work(row: LayerRow) -> float:
    return (row.mflops if counts_flops(row) else row.moved_mb) or 0


def _kind(row: LayerRow) -> tuple[object, ...]:
    shape = operators.read_shape(row.shape)
    window = shape.window if shape else ""
    return operators.family(row.op), window, row.place, row.precision, counts_flops(row)


def _within(one: float | None, other: float | None) -> bool:
    return not one or not other or 1 / _ALIKE <= one / other <= _ALIKE


def _ms_per_work(rows: Iterable[LayerRow]) -> float:
    return median((row.time_ms or 0) / _work(row) for row in rows)


class Peers:
    def __init__(self, rows: Iterable[LayerRow]) -> None:
        self._by_kind: dict[tuple[object, ...], list[LayerRow]] = defaultdict(list)
        by_family: dict[tuple[object, ...], list[LayerRow]] = defaultdict(list)
        for row in sorted((r for r in rows if r.time_ms and _work(r)), key=_work):
            self._by_kind[_kind(row)].append(row)
            by_family[operators.family(row.op), counts_flops(row)].append(row)
        self._families = {key: (_ms_per_work(r), len(r)) for key, r in by_family.items()}

    def alike(self, row: LayerRow) -> Pace | None:
        """By those of its operator and window, with about as much work and intensity."""
        kin, work = self._by_kind.get(_kind(row), []), _work(row)
        middle = bisect_left(kin, work, key=_work)
        peers = [
            other
            for other in kin[max(middle - _NEIGHBOURS, 0) : middle + _NEIGHBOURS]
            if other is not row
            and _within(_work(other), work)
            and _within(other.intensity_flop_per_byte, row.intensity_flop_per_byte)
        ]
        return Pace(work * _ms_per_work(peers), len(peers)) if peers and work else None

    def related(self, row: LayerRow) -> Pace | None:
        """Failing that, by all of its operator."""
        found = self._families.get((operators.family(row.op), counts_flops(row)))
        return self.alike(row) or (
            Pace(_work(row) * found[0], found[1]) if found and _work(row) else None
        )


# A smaller saving is within a profile's noise.
LEAST_SHARE = 0.01
FAR_SLOWER = 3
_CONVERSIONS: dict[str, tuple[Kind, str, str]] = {
    "layout": (
        "layout_conversion",
        "a tensor's layout",
        "Look at the operators on either side. Replacing one that the runtime has only in another "
        "layout, or exporting the model in the layout that it prefers, removes the conversion.",
    ),
    "cast": (
        "precision_conversion",
        "a tensor's precision",
        "Keep neighbouring operators in one precision, and give the model inputs in it.",
    ),
    "copy": (
        "copies",
        "where a tensor is stored",
        "Keep every operator on the device, and send smaller inputs, such as uint8 pixels.",
    ),
}


def _whole_time(row: LayerRow) -> float | None:
    return row.time_ms


def _matters(case: Case, saving_ms: float | None) -> bool:
    share = case.share_of(saving_ms)
    return share is None or share >= LEAST_SHARE


def operators_of(rows: Iterable[LayerRow]) -> str:
    ops = Counter(short(row.op) for row in rows if row.op)
    listed = [op if n == 1 else f"{op} ({n:,})" for op, n in ops.most_common(5)]
    return f"Operators: {', '.join(listed)}{' and others' if len(ops) > 5 else ''}." if ops else ""


def _against_peers(row: LayerRow, pace: Pace, peers: str) -> str:
    assert row.time_ms
    work = (
        f"{figure(row.mflops or 0)} MFLOPs"
        if counts_flops(row)
        else f"{figure(row.moved_mb or 0)} MB"
    )
    return (
        f"{label(row)} takes {ms(row.time_ms)} for {work}. At the pace of "
        f"{count(pace.peer_count, peers)} it would take {ms(pace.expected_ms)}: "
        f"it is taking {times(row.time_ms / pace.expected_ms)} as long."
    )


def elsewhere(rows: Sequence[LayerRow], target: str | None) -> list[LayerRow]:
    """With no target stated, a CPU is the wrong place only if there is another."""
    places = {row.place.lower() for row in rows if row.place}
    wrong = places - {target.lower()} if target else places & {"cpu"} if len(places) > 1 else ()
    return [row for row in rows if (row.place or "").lower() in wrong and row.role != "copy"]


def fallbacks(case: Case) -> None:
    by_place = defaultdict(list)
    for row in elsewhere(case.rows, case.target):
        is_cpu = (row.place or "").lower() == "cpu"
        by_place[is_cpu].append(row)
    target = short(case.target or "the accelerator")
    for is_cpu, rows in by_place.items():
        place = "the CPU" if is_cpu else short(" and ".join(sorted({str(r.place) for r in rows})))
        case.report(
            "cpu_fallback" if is_cpu else "fallback",
            rows,
            _whole_time,
            title=f"{subject(rows, 'runs', 'run')} on {place}, not on {target}",
            evidence=[
                operators_of(rows),
                "Each hand-over can also cost a copy and a wait.",
                "The profile has no time for them, so it can't tell what this costs."
                if time_of(rows) is None
                else f"The saving is at most their whole time: {target} would need some of it.",
            ],
            next_step=f"Replace these operators with ones that {target} supports, or try a newer "
            "runtime. Fixed input shapes remove operators that only work out shapes.",
        )


def untuned(case: Case) -> None:
    rows = case.open_rows(lambda row: row.tuned is False)
    tuned = Peers(row for row in case.rows if row.tuned)
    paces = {row.position: tuned.related(row) for row in rows}

    def saving_ms(row: LayerRow) -> float | None:
        pace = paces[row.position]
        least_ms = pace.expected_ms if pace else case.roofs.least_ms(row) or 0
        return None if row.time_ms is None else max(row.time_ms - least_ms, 0)

    def basis(row: LayerRow) -> str:
        pace, least_ms = paces[row.position], case.roofs.least_ms(row)
        if not row.time_ms:
            return "The profile has no time on the device, so it can't tell what this costs."
        if pace:
            return _against_peers(row, pace, "similar tuned layer")
        if least_ms:
            return (
                f"{label(row)} takes {ms(row.time_ms)}, where the hardware's peaks allow "
                f"{ms(least_ms)}. With no tuned layer to go by, the saving is up to the peaks."
            )
        return "Nothing says how fast tuning would make it: the saving is at most the whole time."

    rows.sort(key=lambda row: -(saving_ms(row) or 0))
    any_tuned = any(row.tuned for row in case.rows)
    trials = case.options.get("tune", "")
    how = f"more trials than --tune {short(trials)}" if trials else "--tune auto"
    if trials == "auto":
        how = "more trials, such as --tune 32"
    if trials and case.options.get("search") == "off":
        how = f"--tune {short(trials)}, but without search=off"
    # One kernel that tuning missed should not hide among many that hardly need it.
    stands_out = (
        any_tuned and rows and 2 * (saving_ms(rows[0]) or 0) > sum(saving_ms(r) or 0 for r in rows)
    )
    for group in [rows[:1], rows[1:]] if stands_out else [rows]:
        if group and _matters(case, known_sum(map(saving_ms, group))):
            case.report(
                "untuned",
                group,
                saving_ms,
                title=f"{subject(group, 'is', 'are')} untuned",
                evidence=[
                    "The compiler had no tuning record for "
                    f"{'it' if len(group) == 1 else 'them'}, and used a default schedule.",
                    basis(group[0]),
                ],
                next_step=f"Run again with {how}. Stored trials are not repeated. A kernel that "
                "calls a library, or whose shapes depend on the data, can't be tuned.",
            )


def conversions(case: Case) -> None:
    for role, (kind, what, next_step) in _CONVERSIONS.items():
        rows = slowest_first(row for row in case.open_rows() if row.role == role)
        if rows and _matters(case, time_of(rows)):
            case.report(
                kind,
                rows,
                _whole_time,
                title=subject(rows, "only changes", "only change", "kernel") + f" {what}",
                evidence=[
                    operators_of(rows),
                    "They compute nothing, so the saving is their whole time. It is an upper "
                    "limit: a conversion often lets the layers after it run faster.",
                ],
                next_step=next_step,
            )


def missed_fusion(case: Case) -> None:
    hosts = fusable_into(case.layers)
    rows = slowest_first(case.open_rows(lambda r: r.position - 1 in hosts and not has_cycles(r)))
    if not rows or not _matters(case, time_of(rows)):
        return
    host, moved_mb = case.rows[hosts[rows[0].position - 1]], known_sum(r.moved_mb for r in rows)
    is_wired, level = has_wiring(case.layers), case.options.get("fusion", "on")
    case.report(
        "missed_fusion",
        rows,
        _whole_time,
        title=subject(rows, "was", "were", "element-wise layer") + " not fused",
        evidence=[
            operators_of(rows),
            f"{label(rows[0])} is the only reader of {label(host)}: one kernel could do both."
            if is_wired
            else f"{label(rows[0])} follows {label(host)}. The profile does not say what reads "
            "what, so it can't tell whether another layer needs the tensor between them.",
            f"They move {figure(moved_mb)} MB, most of which fusing would spare."
            if moved_mb
            else "",
        ],
        next_step=f"Fusion was set to {short(level)}. Run with --fusion on,{short(level)} and "
        "compare the two."
        if level != "on"
        else "Fold batch norms and constant scales into the weights when exporting, use an "
        "activation that this runtime fuses, or compare with another runtime.",
        is_certain=is_wired,
    )


def slower_than_similar(case: Case) -> None:
    # A layer at a roof has its explanation, and so has one whose cycles were counted.
    usual = case.open_rows(lambda row: row.role == "compute" and not operators.is_view(row.op))
    peers, paces = Peers(usual), {}
    for row in usual:
        at_roof = has_cycles(row) or (row.bound and (row.roof_share or 0) > 0.5)
        pace = None if at_roof else peers.alike(row)
        if pace and pace.peer_count > 1 and (row.time_ms or 0) >= FAR_SLOWER * pace.expected_ms:
            paces[row.position] = pace

    def saving_ms(row: LayerRow) -> float:
        return (row.time_ms or 0) - paces[row.position].expected_ms

    rows = sorted((row for row in usual if row.position in paces), key=saving_ms, reverse=True)
    if not rows or not _matters(case, sum(map(saving_ms, rows))):
        return
    worst = rows[0]
    case.report(
        "slower_than_similar",
        rows,
        saving_ms,
        title=f"{subject(rows, 'is', 'are')} far slower than similar layers",
        evidence=[
            *(_against_peers(row, paces[row.position], "similar layer") for row in rows[:3]),
            f"{label(worst)} ran as {short(worst.implementation)}." if worst.implementation else "",
            "The profile can't tell why."
            if worst.op
            else "The profile names no operators, so similar means only about as much work.",
        ],
        next_step="Profile again, to rule out noise. Then look for what sets it apart: an odd "
        "channel count, a stride, or another implementation. Another runtime may not mind it.",
        is_certain=worst.op is not None,
    )
