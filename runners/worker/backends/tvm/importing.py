"""Turns an ONNX model into a Relax module."""

from typing import Any, Dict, List, Tuple
from unittest import mock

from tvm import relax
from tvm.relax.frontend.onnx import onnx_frontend

from runners.worker.backends.base import BackendError
from runners.worker.backends.tvm.origins import Origins, name_variables


class _Clip(onnx_frontend.Clip):  # type: ignore[misc]
    """TVM's own makes finished kernels, so each ReLU6 would force the layout back and forth."""

    @classmethod
    def _impl_v1(cls, builder: Any, inputs: Any, attributes: Any, params: Any) -> Any:
        bounds = [attributes.get(name) for name in ("min", "max")]
        bounds = [None if b is None else relax.const(b, inputs[0].ty.dtype) for b in bounds]
        return cls._impl_v13(builder, [inputs[0], *bounds], {}, params)

    @classmethod
    def _impl_v13(cls, builder: Any, inputs: Any, attributes: Any, params: Any) -> Any:
        result = inputs[0]
        for index, limit in ((1, relax.op.maximum), (2, relax.op.minimum)):
            if inputs[index] is not None:
                bound = cls._sanitize_nan_clip_bound(builder, inputs[index], for_min=index == 1)
                result = limit(result, bound)
        return result


def import_model(model: Any, shapes: Dict[str, List[int]]) -> Tuple[Any, Origins]:
    tensors: Dict[str, Any] = {}

    class Importer(onnx_frontend.ONNXGraphImporter):  # type: ignore[misc]
        def from_onnx(self, *arguments: Any) -> Any:
            module = super().from_onnx(*arguments)
            tensors.update(self._nodes)
            return module

    try:
        # TVM takes no classes of ours, but looks its own up by name.
        with mock.patch.multiple(onnx_frontend, Clip=_Clip, ONNXGraphImporter=Importer):
            module = onnx_frontend.from_onnx(model, shapes)
    except MemoryError:
        raise
    except Exception as error:
        raise BackendError(f"TVM cannot import this model: {error}") from error
    module["main"], origins = name_variables(module["main"], tensors)
    return module, origins
