"""Holds the compiler passes that the runner adds to TVM's own.

They turn each BatchNorm into a scale and a shift, and fold the scale into a convolution. On a CPU,
they also compute exp, erf and their kin on whole vectors, where TVM's stock rules call the C
library for each number. Those polynomials are accurate to about float32's own precision, as ONNX
Runtime's are.
"""

from functools import partial
from typing import Any, Callable, Dict, Optional

import numpy as np
import tvm
from tvm import relax, te, topi


def fold_batch_norms(function: Any) -> Any:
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


def vector_operators() -> Dict[str, Callable[[Any, Any], Any]]:
    """Returns rules for LegalizeOps. A call that these leave alone is for its stock rules."""
    computes = {"erf": topi.fast_erf, "tanh": topi.fast_tanh, "sigmoid": _sigmoid}
    rules = {f"relax.{name}": partial(_elementwise, each, name) for name, each in computes.items()}
    return {**rules, "relax.nn.softmax": _softmax}
