"""What the back end needs from either generation of OpenVINO's Python API."""

from abc import ABC, abstractmethod
from typing import Any, Dict, List

from runners.worker.runtimes.base import Arrays
from runners.worker.runtimes.openvino.graph import Counter, Node


class Api(ABC):
    """A plugin raises RuntimeError for a property or a graph that it does not offer."""

    name: str

    @abstractmethod
    def build_name(self) -> str:
        """The release, with its build number and branch."""

    @abstractmethod
    def device_property(self, device: str, name: str) -> Any: ...

    @abstractmethod
    def model_property(self, name: str) -> Any:
        """A property of the compiled model."""

    @abstractmethod
    def latency_config(self, plugin: str, precision: str, threads: int) -> Dict[str, str]:
        """The properties for one call at a time, in this precision."""

    @abstractmethod
    def compile(self, path: str, inputs: Arrays, device: str, config: Dict[str, str]) -> None:
        """Compiles for the shapes of these inputs alone."""

    @abstractmethod
    def infer(self, inputs: Arrays) -> List[Any]: ...

    @abstractmethod
    def compiled_nodes(self) -> List[Node]: ...

    @abstractmethod
    def counters(self) -> List[Counter]:
        """As they stand after the last call. The model must be compiled with PERF_COUNT."""
