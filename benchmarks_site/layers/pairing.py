"""Finds which layers of two profiles do the same job, by lining them up in order."""

from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from math import ceil
from typing import Literal

import numpy as np
from numpy.typing import NDArray

from benchmarks_site.layers import operators
from benchmarks_site.layers.rows import LayerRow
from runners.protocol.result import Layer

# How alike one item of the first is to a stretch of the second. Zero means never pair them.
Likeness = Callable[[int, slice], NDArray[np.int32]]

# A cell takes two bytes. Longer sequences are lined up a stretch at a time.
_MAX_CELLS = 36_000_000


def _best_path(likeness: Likeness, ours: range, theirs: range) -> Iterator[tuple[int, int]]:
    """Needleman and Wunsch's method, with free gaps. Of equal partners, the earliest wins."""
    best = np.zeros(len(theirs) + 1, np.int32)
    skips_ours, skips_theirs = np.empty((2, len(ours), len(theirs)), np.bool_)
    for row, index in enumerate(ours):
        paired = best[:-1] + likeness(index, slice(theirs.start, theirs.stop))
        reached = np.maximum.accumulate(np.maximum(paired, best[1:]))
        skips_ours[row] = reached == best[1:]
        best[1:] = reached
        skips_theirs[row] = reached == best[:-1]
    row, column = len(ours) - 1, len(theirs) - 1
    while row >= 0 and column >= 0:
        if skips_ours[row, column]:
            row -= 1
        elif skips_theirs[row, column]:
            column -= 1
        else:
            yield ours[row], theirs[column]
            row, column = row - 1, column - 1


def align(our_count: int, their_count: int, likeness: Likeness) -> list[tuple[int, int]]:
    stretches = ceil(our_count * their_count / _MAX_CELLS)

    def stretch(total: int, number: int) -> range:
        return range(total * number // stretches, total * (number + 1) // stretches)

    return sorted(
        pair
        for number in range(stretches)
        for pair in _best_path(likeness, stretch(our_count, number), stretch(their_count, number))
    )


Basis = Literal["source_nodes", "shape", "position"]
# The graphs' hashes are equal; or only the models' names are; or they are different graphs.
Kinship = Literal["same_graph", "same_name", "different"]
Group = list[LayerRow]

# What it is worth to share an operator, an input, weights, an output, and an amount of work.
_WORTH = (1, 3, 2, 2, 2)


@dataclass(frozen=True)
class Side:
    layers: Sequence[Layer]
    rows: Sequence[LayerRow]
    batch: int

    @cached_property
    def fusable_into(self) -> dict[int, int]:
        return operators.fusable_into(self.layers)


@dataclass(frozen=True)
class Match:
    """One side is empty for layers that have no partner."""

    a: Group
    b: Group
    basis: Basis | None = None


def lead(group: Group) -> LayerRow:
    """The layer that a group is known by: its product, or else its first that computes."""
    return max(group, key=lambda row: (operators.is_product(row.op), row.role == "compute"))


def _as_if_fused(side: Side, rows: Iterable[LayerRow]) -> list[Group]:
    """Element-wise layers join the one that feeds them, however each runtime fused them."""
    groups: list[Group] = []
    group_of: dict[int, Group] = {}
    for row in rows:
        group = group_of.get(side.fusable_into.get(row.position - 1, -1))
        if group is None:
            groups.append(group := [])
        group.append(row)
        group_of[row.position - 1] = group
    return groups


def _names(groups: Iterable[Group]) -> Iterator[list[Hashable]]:
    """A layer with no source nodes goes by its own name, and which use of that name it is."""
    uses: Counter[str] = Counter()
    for group in groups:
        names: list[Hashable] = []
        for row in group:
            names += [(node, 0) for node in row.source_nodes] or [(row.name, uses[row.name])]
            uses[row.name] += not row.source_nodes
        yield names


def _sharing_names(ours: list[Group], theirs: list[Group]) -> Iterator[tuple[Group, Group]]:
    """The connected sets, since one kernel may hold the nodes of several on the other side."""
    groups, parents = [*ours, *theirs], list(range(len(ours) + len(theirs)))

    def root(index: int) -> int:
        while parents[index] != index:
            parents[index] = parents[parents[index]]
            index = parents[index]
        return index

    first_with: dict[Hashable, int] = {}
    for index, names in enumerate([*_names(ours), *_names(theirs)]):
        for name in names:
            parents[root(index)] = root(first_with.setdefault(name, index))
    sets: dict[int, tuple[Group, Group]] = defaultdict(lambda: ([], []))
    for index, group in enumerate(groups):
        sets[root(index)][index >= len(ours)].extend(group)
    return (found for found in sets.values() if all(found))


def _traits(row: LayerRow, batch: int) -> tuple[str | None, ...]:
    shape = operators.read_shape(row.shape) or (None, None, None)
    return operators.family(row.op), *shape, f"{row.mflops / batch:.3g}" if row.mflops else None


def _agree(ours: Sequence[str | None], theirs: Sequence[str | None], benefit: bool) -> bool:
    """By shape, or else by work. `benefit` is the answer where there are no shapes to go by."""
    if ours[1] and theirs[1]:
        return ours[:4] == theirs[:4]
    return benefit or (ours[4] is not None and ours[4] == theirs[4])


def _by_names(a: Side, b: Side, kinship: Kinship) -> Iterator[Match]:
    # In different graphs, two activations of one name and shape may follow unlike convolutions.
    ours, theirs = (
        _as_if_fused(side, side.rows) if kinship == "different" else [[row] for row in side.rows]
        for side in (a, b)
    )
    for our, their in _sharing_names(ours, theirs):
        if kinship == "same_graph" or _agree(
            _traits(lead(our), a.batch), _traits(lead(their), b.batch), kinship == "same_name"
        ):
            yield Match(our, their, "source_nodes")


def _by_likeness(a: Side, ours: list[Group], b: Side, theirs: list[Group]) -> Iterator[Match]:
    our_traits = [_traits(lead(group), a.batch) for group in ours]
    their_traits = [_traits(lead(group), b.batch) for group in theirs]
    codes: dict[str, int] = {}

    def coded(traits: Sequence[Sequence[str | None]], unknown: int) -> NDArray[np.int32]:
        numbers = [[codes.setdefault(t, len(codes)) if t else unknown for t in r] for r in traits]
        return np.array(numbers, np.int32).reshape(-1, len(_WORTH))

    # Unknowns get a different code on each side, so that they are never equal.
    our_codes, their_codes = coded(our_traits, -1), coded(their_traits, -2).T.copy()
    worth = np.array(_WORTH, np.int8)[:, None]

    def likeness(index: int, stretch: slice) -> NDArray[np.int32]:
        own, others = our_codes[index], their_codes[:, stretch]
        same = others == own[:, None]
        either_unknown = (others[0] < 0) | (own[0] < 0)
        alike: NDArray[np.int32] = (same * worth).sum(axis=0, dtype=np.int8) + either_unknown
        alike *= same[0] | either_unknown
        return alike

    for our, their in align(len(ours), len(theirs), likeness):
        same_shape = our_traits[our][1] and _agree(our_traits[our], their_traits[their], False)
        yield Match(ours[our], theirs[their], "shape" if same_shape else "position")


def _left_over(side: Side, taken: Iterable[Group]) -> list[Group]:
    positions = {row.position for group in taken for row in group}
    return _as_if_fused(side, (row for row in side.rows if row.position not in positions))


def pair(a: Side, b: Side, kinship: Kinship) -> list[Match]:
    """Every layer is in one match. They come in A's order, and then what only B has."""
    matches = list(_by_names(a, b, kinship))

    def left_over() -> tuple[list[Group], list[Group]]:
        return _left_over(a, (m.a for m in matches)), _left_over(b, (m.b for m in matches))

    ours, theirs = left_over()
    matches += _by_likeness(a, ours, b, theirs)
    ours, theirs = left_over()
    matches += [Match(group, []) for group in ours] + [Match([], group) for group in theirs]
    return sorted(matches, key=lambda match: (not match.a, (match.a or match.b)[0].position))
