"""CPU versions of exp, erf and their kin that work on whole vectors.

TVM's stock rules call the C library for each number. These use TVM's polynomial approximations,
which are accurate to about float32's own precision, as ONNX Runtime's are.
"""

from functools import partial
from typing import Any, Callable, Dict

from tvm import te, topi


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
