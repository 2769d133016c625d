"""Describes each launch of a compiled graph, for a profile to add the times to."""

import math
import re
from typing import Any, Dict, Iterator, List, Optional, Set

import tvm
from tvm import relax

from runners.worker.backends.base import Kernel
from runners.worker.backends.tvm.origins import bindings_of, called

_FLOATS = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}
_ONLY_REORDERS = re.compile(r"(?=.*transpose)(fused|_|transpose|reshape|\d)+")


def describe_launches(function: Any, outputs: Dict[Any, List[str]]) -> List[Kernel]:
    """In order, with both branches of an If. `outputs` has each variable's ONNX tensors."""
    launches: List[Kernel] = []
    # The launches that wrote each variable, looking through views and tuples.
    writers: Dict[Any, Set[int]] = {}
    for binding in bindings_of(function):
        read = relax.analysis.free_vars(binding.value)
        reads, first = {at for each in read for at in writers.get(each, ())}, len(launches)
        for call in _launches_in(binding.value):
            made = outputs.get(binding.var, [])
            launches.append({**_describe(call), "outputs": made, "reads": sorted(reads)})
        writers[binding.var] = set(range(first, len(launches))) or reads
    return launches


def _launches_in(value: Any) -> Iterator[Any]:
    if isinstance(value, relax.If):
        for block in (*value.true_branch.blocks, *value.false_branch.blocks):
            for binding in block.bindings:
                yield from _launches_in(binding.value)
    elif called(value):
        yield value


def _describe(call: Any) -> Kernel:
    kernel: Kernel = {"name": called(call)}
    tensors = [*_tensors(call.args[1].ty), *_tensors(call.ty)]
    floats = {_FLOATS[str(each.dtype)] for each in tensors if str(each.dtype) in _FLOATS}
    # An 8-bit operand may be what it computes in.
    if len(floats) == 1 and not any(str(each.dtype).endswith("int8") for each in tensors):
        (kernel["precision"],) = floats
    if _ONLY_REORDERS.fullmatch(kernel["name"]):
        sizes = [_size_bytes(each) for each in tensors]
        moved_bytes = None if None in sizes else sum(filter(None, sizes))
        kernel.update(role="layout", op="transpose", moved_bytes=moved_bytes)
    return kernel


def _tensors(kind: Any) -> List[Any]:
    if isinstance(kind, relax.TupleType):
        return [tensor for field in kind.fields for tensor in _tensors(field)]
    return [kind] if isinstance(kind, relax.TensorType) else []


def _size_bytes(tensor: Any) -> Optional[int]:
    shape = tensor.shape
    if not isinstance(shape, relax.ShapeExpr) or not all(
        isinstance(size, tvm.tirx.IntImm) for size in shape.values
    ):
        return None
    return math.prod(map(int, shape.values)) * int(tvm.DataType(str(tensor.dtype)).itemsize)
