"""The least memory that a graph needs: its weights, and its activations at their peak."""

from dataclasses import dataclass, replace

from runners.outline import Node, Outline

# These can write over an input that nothing else needs. Runtimes fuse most of them away.
_IN_PLACE = {
    *("Reshape", "Flatten", "Squeeze", "Unsqueeze", "Identity", "Dropout", "Cast"),
    *("Add", "Sub", "Mul", "Div", "Sum", "Pow", "Neg", "Abs", "Sqrt", "Exp", "Log", "Erf"),
    *("Relu", "LeakyRelu", "PRelu", "Elu", "Sigmoid", "Tanh", "Gelu", "Clip", "Softmax"),
    *("HardSigmoid", "HardSwish", "BatchNormalization", "QuantizeLinear", "DequantizeLinear"),
}
# An outline has neither the weights nor the activations inside these.
_WITH_BODIES = ("If", "Loop", "Scan", "SequenceMap")


@dataclass(frozen=True)
class Footprint:
    """The figures leave out tensors of unknown size, and what the `bodies` of loops and ifs hold.

    `unknown_tensors` includes `unknown_weights`.
    """

    weight_bytes: int
    peak_bytes: int
    # The node at which the peak is reached.
    peak_node: str | None
    total_activation_bytes: int
    largest_name: str | None
    largest_shape: list[int] | None
    largest_bytes: int
    unknown_tensors: int
    unknown_weights: int
    bodies: int

    def times(self, factor: float) -> "Footprint":
        """At another batch: activations grow with it, and weights don't."""
        return replace(
            self,
            peak_bytes=round(self.peak_bytes * factor),
            total_activation_bytes=round(self.total_activation_bytes * factor),
            largest_bytes=round(self.largest_bytes * factor),
        )


def _peak(outline: Outline, nodes: list[Node], sizes: dict[str, int]) -> tuple[int, str | None]:
    """Nodes run in the file's order, and a tensor is freed after its last reader."""
    last_read = {name: index for index, node in enumerate(nodes) for name in node.inputs}
    last_read |= dict.fromkeys(outline.outputs, len(nodes))
    live = peak = sum(sizes.get(name, 0) for name in outline.inputs)
    peak_node = None
    for index, node in enumerate(nodes):
        dying = [sizes.get(name, 0) for name in set(node.inputs) if last_read[name] == index]
        written = sum(sizes.get(name, 0) for name in node.outputs)
        reused = min(written, max(dying, default=0)) if node.op in _IN_PLACE else 0
        if live + written - reused > peak:
            peak, peak_node = live + written - reused, node.name
        live += sum(sizes.get(n, 0) for n in node.outputs if n in last_read) - sum(dying)
    return peak, peak_node


def footprint(outline: Outline, float_bits: int | None = None) -> Footprint:
    """`float_bits` narrows the file's floats, as converting it would."""
    nodes = [node for node in outline.nodes if not node.is_constant]
    read = [name for node in nodes for name in node.inputs]
    weights = {
        outline.stored_name(name): outline.stored_as(name).size_bytes(float_bits)
        for name in read
        if outline.tensors[name].is_weight
    }
    made = [*outline.inputs, *(name for node in nodes for name in node.outputs)]
    # An output that nothing reads, such as Dropout's mask, is never made.
    used = {*read, *outline.outputs}
    activations = {n: outline.tensors[n].size_bytes(float_bits) for n in made if n in used}
    sizes = {name: size for name, size in activations.items() if size is not None}
    largest = max(sizes, key=sizes.__getitem__, default=None)
    peak_bytes, peak_node = _peak(outline, nodes, sizes)
    return Footprint(
        weight_bytes=sum(filter(None, weights.values())),
        peak_bytes=peak_bytes,
        peak_node=peak_node,
        total_activation_bytes=sum(sizes.values()),
        largest_name=largest,
        largest_shape=None if largest is None else outline.tensors[largest].shape,
        largest_bytes=0 if largest is None else sizes[largest],
        unknown_tensors=[*weights.values(), *activations.values()].count(None),
        unknown_weights=list(weights.values()).count(None),
        bodies=sum(node.op in _WITH_BODIES for node in nodes),
    )


def all_at(outline: Outline, bits: int) -> Outline:
    """With every value that wide, for a device that would not keep the file's narrower ones."""
    tensors = {name: replace(tensor, item_bits=bits) for name, tensor in outline.tensors.items()}
    return replace(outline, tensors=tensors)
