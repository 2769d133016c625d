"""Turns an ONNX file into a Relax graph of kernels that have no schedules yet."""

from typing import Any, Dict, List, NamedTuple, Set, Tuple
from unittest import mock

import onnx
import tvm
from tvm import relax
from tvm.relax import transform
from tvm.relax.frontend.onnx import onnx_frontend
from tvm.s_tir import Schedule
from tvm.s_tir.meta_schedule.arg_info import ArgInfo

from runners.tool_output.kernels import Kernel, overall_precision
from runners.worker.messages import ExecutionFacts
from runners.worker.runtimes.base import Arrays, BackendError
from runners.worker.runtimes.tvm.origins import Origins, describe_launches, name_variables, trace
from runners.worker.runtimes.tvm.packing import packed_operators
from runners.worker.runtimes.tvm.passes import fold_batch_norms, vector_operators
from runners.worker.runtimes.tvm.target import is_cuda, vector_lanes

_PRODUCTS = ("relax.nn.conv", "relax.matmul", "relax.einsum", "relax.nn.attention")
_PRECISIONS = {"float32": "fp32", "float16": "fp16", "bfloat16": "bf16", "int8": "int8"}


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

    class Importer(onnx_frontend.ONNXGraphImporter):  # type: ignore[misc]
        def from_onnx(self, *arguments: Any) -> Any:
            module = super().from_onnx(*arguments)
            tensors.update(self._nodes)
            return module

    try:
        # TVM accepts no custom classes, but it looks its own up by name.
        with mock.patch.multiple(onnx_frontend, Clip=_Clip, ONNXGraphImporter=Importer):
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
        module["main"] = fold_batch_norms(module["main"])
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
            own_rules = {**packed_operators(vector_lanes(target)), **vector_operators()}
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
