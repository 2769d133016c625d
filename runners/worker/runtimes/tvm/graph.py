"""Turns an ONNX file into a Relax graph of kernels that have no schedules yet.

It adds two passes to TVM's own. One turns each BatchNorm into a scale and a shift, and folds the
scale into a convolution. On a CPU, the other computes exp, erf and their kin on whole vectors,
where TVM's stock rules call the C library for each number. Those polynomials are accurate to about
float32's own precision, as ONNX Runtime's are.
"""

from functools import partial
from typing import Any, Callable, Dict, List, NamedTuple, Optional, Set, Tuple
from unittest import mock

import numpy as np
import onnx
import tvm
from tvm import relax, te, topi
from tvm.relax import transform
from tvm.relax.frontend.onnx import onnx_frontend
from tvm.s_tir import Schedule
from tvm.s_tir.meta_schedule.arg_info import ArgInfo

from runners.tool_output.kernels import Kernel, overall_precision
from runners.worker.messages import ExecutionFacts
from runners.worker.runtimes.base import Arrays, BackendError
from runners.worker.runtimes.tvm.origins import Origins, describe_launches, name_variables, trace
from runners.worker.runtimes.tvm.packing import packed_operators
from runners.worker.runtimes.tvm.target import is_cuda, vector_lanes

_PRODUCTS = ("relax.nn.conv", "relax.matmul", "relax.einsum", "relax.nn.attention")
_PRECISIONS = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16", "int8": "int8"}


def _fold_batch_norms(function: Any) -> Any:
    """Folds BatchNorms in a Relax function whose constants are folded. It leaves dead code."""
    return _BatchNormFolder(function).visit_expr(function)


@relax.expr_functor.mutator
class _BatchNormFolder(relax.PyExprMutator):  # type: ignore[misc]
    def __init__(self, function: Any) -> None:
        super().__init__()
        self.values = relax.analysis.get_var2val(function)
        self.users = {}
        for block in function.body.blocks:
            if isinstance(block, relax.DataflowBlock):
                self.users.update(relax.analysis.udchain(block))

    def sole_use_call(self, variable: Any, op: str) -> Optional[Any]:
        """Returns the value's call, if it is `op` with constant weights and has no other use."""
        if not isinstance(variable, relax.DataflowVar) or len(self.users.get(variable, ())) != 1:
            return None
        call = self.values[variable]
        if not isinstance(call, relax.Call) or getattr(call.op, "name", None) != op:
            return None
        return call if all(isinstance(a, tvm.ir.GenericConst) for a in call.args[1:]) else None

    def visit_tuple_getitem_(self, item: Any) -> Any:
        norm = (
            self.sole_use_call(item.tuple_value, "relax.nn.batch_norm") if item.index == 0 else None
        )
        if norm is None or norm.attrs.training:
            return relax.TupleGetItem(self.visit_expr(item.tuple_value), item.index)
        x, dtype = norm.args[0], norm.args[1].value.numpy().dtype
        per_channel = [1, -1] + [1] * (x.ty.ndim - 2)
        gamma, beta, mean, variance = (_values(a).reshape(per_channel) for a in norm.args[1:])
        scale = gamma / np.sqrt(variance + norm.attrs.epsilon)
        shift = beta - mean * scale

        bias = self.sole_use_call(x, "relax.add")
        convolved = x if bias is None else bias.args[0]
        conv = self.sole_use_call(convolved, "relax.nn.conv2d")
        # An Add could also broadcast one channel to many.
        if conv is None or conv.args[1].value.shape[0] != scale.size:
            scaled = relax.op.multiply(self.visit_expr(x), relax.const(scale.astype(dtype)))
        else:
            filters = _values(conv.args[1]) * scale.reshape(-1, 1, 1, 1)
            arguments = [self.visit_expr(conv.args[0]), relax.const(filters.astype(dtype))]
            # The name says which ONNX node it is.
            scaled = self.builder_.emit(relax.Call(conv.op, arguments, conv.attrs), convolved.name)
            if bias is not None:
                shift = shift + _values(bias.args[1]) * scale
        return relax.op.add(scaled, relax.const(shift.astype(dtype)))


def _values(constant: Any) -> Any:
    return constant.value.numpy().astype(np.float64)


def _sigmoid(data: Any) -> Any:
    decay = topi.fast_exp(topi.negative(data))
    return te.compute(data.shape, lambda *index: 1 / (1 + decay[index]), name="sigmoid")


def _elementwise(compute: Callable[[Any], Any], name: str, builder: Any, call: Any) -> Any:
    if str(call.ty.dtype) != "float32":
        return call
    return builder.call_te(compute, call.args[0], primfunc_name_hint=name)


def _softmax(builder: Any, call: Any) -> Any:
    compute = partial(topi.nn.fast_softmax, axis=int(call.attrs.axis))
    return _elementwise(lambda data: compute(data), "softmax", builder, call)


def _vector_operators() -> Dict[str, Callable[[Any, Any], Any]]:
    """Returns rules for LegalizeOps. A call that these leave alone is for its stock rules."""
    computes = {"erf": topi.fast_erf, "tanh": topi.fast_tanh, "sigmoid": _sigmoid}
    rules = {f"relax.{name}": partial(_elementwise, each, name) for name, each in computes.items()}
    return {**rules, "relax.nn.softmax": _softmax}


class _Clip(onnx_frontend.Clip):  # type: ignore[misc]
    """This imports Clip as a maximum and a minimum.

    TVM's own importer makes finished kernels, so each ReLU6 would force the layout back and forth.
    """

    @classmethod
    def _impl_v1(cls, builder: Any, inputs: Any, attributes: Any, params: Any) -> Any:
        bounds = [attributes.get(name) for name in ("min", "max")]
        bounds = [
            None if bound is None else relax.const(bound, inputs[0].ty.dtype) for bound in bounds
        ]
        return cls._impl_v13(builder, [inputs[0], *bounds], {}, params)

    @classmethod
    def _impl_v13(cls, builder: Any, inputs: Any, attributes: Any, params: Any) -> Any:
        result = inputs[0]
        for index, limit in ((1, relax.op.maximum), (2, relax.op.minimum)):
            if inputs[index] is not None:
                bound = cls._sanitize_nan_clip_bound(builder, inputs[index], for_min=index == 1)
                result = limit(result, bound)
        return result


def _import_model(model: Any, shapes: Dict[str, List[int]]) -> Tuple[Any, Origins]:
    """Imports an ONNX model into Relax, with each variable named after its ONNX node."""
    tensors: Dict[str, Any] = {}

    class TensorRecorder(onnx_frontend.ONNXGraphImporter):  # type: ignore[misc]
        def from_onnx(self, *arguments: Any) -> Any:
            module = super().from_onnx(*arguments)
            tensors.update(self._nodes)
            return module

    try:
        # TVM accepts no custom classes, but it looks its own up by name.
        with mock.patch.multiple(onnx_frontend, Clip=_Clip, ONNXGraphImporter=TensorRecorder):
            module = onnx_frontend.from_onnx(model, shapes)
    except MemoryError:
        raise
    except Exception as error:
        raise BackendError(f"TVM cannot import this model: {error}") from error
    module["main"], origins = name_variables(module["main"], tensors)
    return module, origins


class RelaxGraph(NamedTuple):
    """This is a lowered Relax module, with what is known of its kernels."""

    module: Any
    input_names: List[str]  # in the order that `main` takes them
    launches: List[Kernel]  # in the order of one call
    outputs: Dict[Any, List[str]]  # the ONNX tensors made on the way to each variable
    fused: Set[str]
    precisions: List[str]  # of each convolution and matrix product
    notes: List[str]

    def facts(self, place: str) -> ExecutionFacts:
        facts: ExecutionFacts = {
            "kernels": len(self.launches),
            "fused_kernels": sum(launch["name"] in self.fused for launch in self.launches),
            # TVM compiles the whole graph for one device, and has no other to fall back on.
            "placement": {place: len(self.launches)},
            "target": place,
            "notes": list(self.notes),
        }
        if self.precisions:
            facts["precision"], notes = overall_precision(self.precisions)
            facts["notes"] += notes
        return facts


def lower(model_path: str, inputs: Arrays, target: Any, fuse: bool) -> RelaxGraph:
    """Imports and optimises a model for the target, down to kernels without schedules."""
    model = onnx.load(model_path)
    weights = {tensor.name for tensor in model.graph.initializer}
    input_names = [item.name for item in model.graph.input if item.name not in weights]
    shapes = {name: list(inputs[name].shape) for name in input_names}
    module, origins = _import_model(model, shapes)

    with target:
        module = _apply_passes(
            module,
            transform.CanonicalizeBindings(),
            transform.FoldConstant(),
            transform.DeadCodeElimination(),
        )
        module["main"] = _fold_batch_norms(module["main"])
        module = _apply_passes(
            module,
            transform.DecomposeOpsForInference(),
            transform.CanonicalizeBindings(),
            transform.DeadCodeElimination(),
        )
        precisions = _precisions(module["main"])
        notes = _precision_notes(model, precisions)
        if not is_cuda(target):
            try:
                module = _channels_last(module)
            except (RuntimeError, TypeError, ValueError):
                notes.append("TVM could not put channels last, so its convolutions are slower.")
            own_rules = {**packed_operators(vector_lanes(target)), **_vector_operators()}
            module = transform.LegalizeOps(own_rules)(module)
        module = _apply_passes(
            module,
            relax.backend.DispatchSampling(),
            relax.backend.DispatchSortScan(),
            transform.LegalizeOps(),
            transform.AnnotateTIROpPattern(),
            transform.FoldConstant(),
        )
        unfused, module = module, transform.FuseOps()(module) if fuse else module
        fused, outputs = _fused_groups(module), trace(unfused, module, origins)
        module = _with_views(transform.FuseTIR()(module))
    launches = describe_launches(module["main"], outputs)
    return RelaxGraph(module, input_names, launches, outputs, fused, precisions, notes)


def with_schedules(graph: RelaxGraph, scheduled: Dict[str, Any]) -> RelaxGraph:
    """Returns the graph with these tuned kernels in place of the untuned ones."""
    for name, kernel in scheduled.items():
        graph.module[name] = kernel
    # With its steps inlined, a kernel may turn out to be a reshape.
    module = _with_views(graph.module)
    return graph._replace(module=module, launches=describe_launches(module["main"], graph.outputs))


def _with_views(module: Any) -> Any:
    """Turns reshapes into views, so that they are not counted or tuned as kernels."""
    return _apply_passes(
        module, transform.RewriteDataflowReshape(), transform.DeadCodeElimination()
    )


def kernels_of(graph: RelaxGraph) -> Dict[str, Any]:
    """Returns each kernel once, however often it is launched."""
    return {launch["name"]: graph.module[launch["name"]] for launch in graph.launches}


def is_tunable(kernel: Any) -> bool:
    """Returns False for a call to a library, such as a sort, and for data-dependent shapes."""
    if kernel.attrs.get("tirx.is_scheduled"):
        return False
    try:
        ArgInfo.from_prim_func(kernel)
        Schedule(kernel).get_sblock("root")
    except (RuntimeError, ValueError, TypeError):
        return False
    return True


def _apply_passes(module: Any, *passes: Any) -> Any:
    for step in passes:
        module = step(module)
    return module


def _channels_last(module: Any) -> Any:
    return _apply_passes(
        module,
        transform.ConvertLayout({"relax.nn.conv2d": ["NHWC", "OIHW"]}),
        # Each user of a tensor has been given its own change of layout.
        transform.EliminateCommonSubexpr(call_only=True),
        transform.CanonicalizeBindings(),
        transform.FoldConstant(),
    )


def _find_calls(function: Any, *prefixes: str) -> List[Any]:
    calls = []

    def visit(node: Any) -> None:
        is_operator = isinstance(node, relax.Call) and isinstance(node.op, tvm.ir.Op)
        if is_operator and node.op.name.startswith(prefixes):
            calls.append(node)

    relax.analysis.post_order_visit(function, visit)
    return calls


def _kernel_names(function: Any) -> List[str]:
    return [call.args[0].name_hint for call in _find_calls(function, "relax.call_tir")]


def _fused_groups(module: Any) -> Set[str]:
    """Returns the names of the functions that do more than one operator's work.

    A name alone proves nothing, because FuseOps also wraps lone operators, and a reshape is no
    work.
    """

    def does_work(name: str) -> bool:
        return not relax.analysis.has_reshape_pattern(module[name])

    return {
        name.name_hint
        for name, function in module.functions_items()
        if function.attrs.get("Primitive") and sum(map(does_work, _kernel_names(function))) > 1
    }


def _precisions(function: Any) -> List[str]:
    operands = (call.args[0] for call in _find_calls(function, *_PRODUCTS))
    # Einsum takes its operands as a tuple.
    types = (each.ty.fields[0] if hasattr(each.ty, "fields") else each.ty for each in operands)
    return [_PRECISIONS.get(str(each.dtype).replace("uint", "int"), "unknown") for each in types]


def _precision_notes(model: Any, precisions: List[str]) -> List[str]:
    operators = {node.op_type for node in model.graph.node}
    if "MatMulInteger" in operators and "int8" not in precisions:
        return ["TVM widens this model's 8-bit products to 32-bit integers."]
    if "DequantizeLinear" in operators and "int8" not in precisions:
        return ["TVM has no integer kernels for QDQ: it dequantises, and computes in floats."]
    return []
