"""A model's name, from the name of its file."""

import re

_SUFFIXES = re.compile(
    r"(?:\.(?:onnx|ort|engine|trt|plan|xml|blob|tflite|pb|prototxt|caffemodel|uff|meta))+$", re.I
)
_SAYS_NOTHING = re.compile(
    r"(?:my|saved|openvino)?[-_ ]?(?:model|net(?:work)?|engine|graph|deploy)"
)


def model_hint(path: str) -> dict[str, str]:
    """For Draft.hints. Empty where the name could be any model's, such as model.onnx."""
    stem = _SUFFIXES.sub("", re.split(r"[/\\]", path.strip().strip("\"'"))[-1]).strip()
    words = re.sub(r"[-_.]?(?:fp|bf|int|f)?\d+$", "", stem.lower())
    return {"model": stem} if words and not _SAYS_NOTHING.fullmatch(words) else {}
