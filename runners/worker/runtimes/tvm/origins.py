"""Follows each ONNX node through TVM's passes, to the launches that do its work.

TVM keeps no record of this. But its passes keep the names of variables until they fuse, so each
variable is named for its node. Across fusion, a value is known by how it is computed.
"""

import math
import re
from typing import Any, Dict, Hashable, Iterator, List, Optional, Set, Tuple

import tvm
from tvm import relax

from runners.tool_output.kernels import Kernel

# TVM may add digits to a name, to keep it unique.
_NAME, _NAME_PATTERN = "node{}_", re.compile(r"node(\d+)_")

# The names of the ONNX tensors that a value stands for. A variable's name holds an index into it.
Origins = List[List[str]]
_FLOATS = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16"}
_ONLY_REORDERS = re.compile(r"(?=.*transpose)(fused|_|transpose|reshape|\d)+")


def _bindings_of(function: Any) -> List[Any]:
    return [binding for block in function.body.blocks for binding in block.bindings]


def _called_kernel(value: Any) -> str:
    """Returns the name of the kernel that this value is a call of, or else nothing."""
    is_operator = isinstance(value, relax.Call) and isinstance(value.op, tvm.ir.Op)
    is_launch = is_operator and value.op.name.startswith("relax.call_tir")
    return str(value.args[0].name_hint) if is_launch else ""


def _is_transpose(kernel_name: str) -> bool:
    return bool(re.fullmatch(r"transpose\d*", kernel_name))


def _propagate_labels_back(bindings: List[Any], labels: Dict[Any, int]) -> None:
    """Gives each unlabelled variable the label of what reads it, unless it is a transpose."""
    steps = {each.var for each in bindings if not _is_transpose(_called_kernel(each.value))}
    for binding in reversed(bindings):
        if binding.var in labels:
            for read in steps.intersection(relax.analysis.free_vars(binding.value)):
                labels.setdefault(read, labels[binding.var])


def name_variables(function: Any, tensors: Dict[str, Any]) -> Tuple[Any, Origins]:
    """Renames the function's variables after their ONNX tensors, and returns the origins too.

    `tensors` has the importer's expression for each ONNX tensor.
    """
    names: Dict[Any, List[str]] = {}
    for name, expression in tensors.items():
        if isinstance(expression, (relax.Var, relax.Call, relax.TupleGetItem)):
            names.setdefault(expression, []).append(name)
    bindings = _bindings_of(function)
    labels: Dict[Any, int] = {}
    origins: Origins = []
    for binding in bindings:
        is_alias = isinstance(binding.value, relax.Var)
        tensor_names = [
            *([] if is_alias else names.get(binding.value, [])),
            *names.get(binding.var, []),
        ]
        if is_alias and binding.value in labels:
            # Only one of the two names will survive.
            labels[binding.var] = labels[binding.value]
            origins[labels[binding.var]] += tensor_names
        elif tensor_names:
            labels[binding.var] = len(origins)
            origins.append(tensor_names)
    _propagate_labels_back(bindings, labels)
    return _Namer(labels).visit_expr(function), origins


@relax.expr_functor.mutator
class _Namer(relax.PyExprMutator):  # type: ignore[misc]
    def __init__(self, labels: Dict[Any, int]) -> None:
        super().__init__()
        self.labels = labels

    def visit_var_def_(self, variable: Any) -> Any:
        if variable not in self.labels:
            return variable
        return type(variable)(_NAME.format(self.labels[variable]), variable.ty)

    def visit_dataflow_var_def_(self, variable: Any) -> Any:
        return self.visit_var_def_(variable)


class _Values:
    """Gives one number to values that are computed alike, inside a fused function or outside."""

    def __init__(self) -> None:
        self._numbers: Dict[Hashable, int] = {}

    def _number(self, *recipe: Hashable) -> int:
        return self._numbers.setdefault(recipe, len(self._numbers))

    def steps(self, module: Any) -> Dict[Any, List[Any]]:
        """Returns, for each of main's variables, the values of the calls that compute it."""
        main = module["main"]
        scope = {
            param: self._number("input", position) for position, param in enumerate(main.params)
        }
        calls_by_variable: Dict[Any, List[Any]] = {}
        for binding in _bindings_of(main):
            calls_by_variable[binding.var] = []
            scope[binding.var] = self._value(
                binding.value, scope, module, calls_by_variable[binding.var]
            )
        return calls_by_variable

    def _value(self, node: Any, scope: Dict[Any, Any], module: Any, calls: List[Any]) -> Any:
        def value(part: Any) -> Any:
            return self._value(part, scope, module, calls)

        if isinstance(node, relax.Var):
            return scope.get(node)
        if isinstance(node, relax.Tuple):
            return tuple(map(value, node.fields))
        if isinstance(node, relax.TupleGetItem):
            whole = value(node.tuple_value)
            is_split = isinstance(whole, tuple)
            return whole[node.index] if is_split else self._number("item", whole, node.index)
        if isinstance(node, tvm.ir.GenericConst):
            # Constants are told apart by identity, as branches may differ only in their weights.
            return self._number("constant", node.__chandle__())
        if isinstance(node, relax.Call) and isinstance(node.op, tvm.ir.GlobalVar):
            group = module[node.op]
            inner = dict(zip(group.params, map(value, node.args)))
            for binding in _bindings_of(group):
                inner[binding.var] = self._value(binding.value, inner, module, calls)
            return self._value(group.body.body, inner, module, calls)
        if isinstance(node, relax.Call):
            name = _called_kernel(node)
            operands = node.args[1:2] if name else node.args
            calls.append(self._number(name or str(node.op), *map(value, operands)))
            return calls[-1]
        if isinstance(node, relax.If):
            calls.append(self._number("if", value(node.cond)))
            return calls[-1]
        return None


def trace(unfused: Any, fused: Any, origins: Origins) -> Dict[Any, List[str]]:
    """Returns the ONNX tensors made on the way to each variable of the fused module's main."""
    bindings, values = _bindings_of(unfused["main"]), _Values()
    matches = ((each.var, _NAME_PATTERN.match(each.var.name)) for each in bindings)
    labels = {variable: int(match.group(1)) for variable, match in matches if match}
    _propagate_labels_back(bindings, labels)

    # A model may compute the same thing twice, and then the two are taken in order.
    waiting: Dict[Any, List[List[str]]] = {}
    for variable, calls in values.steps(unfused).items():
        for call in calls:
            names = origins[labels[variable]] if variable in labels else []
            waiting.setdefault(call, []).append(names)
    traced = {}
    for variable, calls in values.steps(fused).items():
        tensor_names: Set[str] = set()
        for call in calls:
            tensor_names.update(waiting[call].pop(0) if waiting.get(call) else ())
        traced[variable] = sorted(tensor_names)
    return traced


def describe_launches(function: Any, outputs: Dict[Any, List[str]]) -> List[Kernel]:
    """Lists the launches, with both branches of an If. `outputs` has each variable's tensors."""
    launches: List[Kernel] = []
    # The launches that wrote each variable, looking through views and tuples.
    writers: Dict[Any, Set[int]] = {}
    for binding in _bindings_of(function):
        read = relax.analysis.free_vars(binding.value)
        reads, first = (
            {position for each in read for position in writers.get(each, ())},
            len(launches),
        )
        for call in _launches_in(binding.value):
            tensor_names = outputs.get(binding.var, [])
            launches.append({**_describe(call), "outputs": tensor_names, "reads": sorted(reads)})
        writers[binding.var] = set(range(first, len(launches))) or reads
    return launches


def _launches_in(value: Any) -> Iterator[Any]:
    if isinstance(value, relax.If):
        for block in (*value.true_branch.blocks, *value.false_branch.blocks):
            for binding in block.bindings:
                yield from _launches_in(binding.value)
    elif _called_kernel(value):
        yield value


def _describe(call: Any) -> Kernel:
    kernel: Kernel = {"name": _called_kernel(call)}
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
