"""A model at one batch, with its inputs. formats/onnx/workload.py makes one, and so does a job."""

from __future__ import annotations

from dataclasses import dataclass, field
from pathlib import Path
from typing import Mapping


@dataclass(frozen=True)
class Workload:
    model_path: Path  # the original, or a rewritten copy
    batch: int
    shape: str  # without the batch: "3x224x224", "ids=128;mask=128" or "scalar"
    inputs_path: Path  # an .npz with arr_0, arr_1, ... in the order of input_names
    input_names: tuple[str, ...]
    batched_inputs: tuple[str, ...]  # those whose axis 0 is the batch
    exported_batch: int | None  # set only when a fixed batch was rewritten
    macs_per_item: int | None
    precision: str  # of the file: fp32, fp16, bf16, int8, int4, mixed or unknown
    notes: tuple[str, ...]
    # These two are known only where the model was prepared, and so not on an agent.
    batch_axes: Mapping[str, int] = field(default_factory=dict)  # by input name
    has_filter: bool = False  # see skipped_work.py
