"""The interface of a backend, and of the engines that run its saved models."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Mapping, Sequence
from copy import deepcopy
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from pkgutil import resolve_name
from typing import TYPE_CHECKING, Any, ClassVar, Protocol, cast

from runner.config import RuntimeConfig
from runner.scopes import Node, Operation

if TYPE_CHECKING:
    from numpy import ndarray as Array

    from runner.data.batching import Stream
    from runner.runtime.predictor import Predictor
else:
    Array = Any  # planning imports this module, and numpy takes long to import
Inputs = dict[str, Array]
Outputs = dict[str, Array]
Tensor = Any  # a torch tensor, named without importing torch
# change(name, graph, calibration batches) returns the compressed graph. The only one has no name.
Change = Callable[[str, Any, "Stream"], Any]


@dataclass(frozen=True)
class Conversion:
    """What a backend knows of the job."""

    export_task: str
    example: Inputs  # a padded batch of two
    has_length: bool  # the inputs' second axis varies, as the first always does
    device: str
    trust_remote_code: bool
    generates: bool = False  # the model also takes and gives a KV cache
    stateful: bool = False  # the IR keeps that cache inside
    output_names: tuple[str, ...] = ("logits",)


class Engine(Protocol):
    """A saved model, ready to be scored and timed."""

    precision: str
    threads: int

    def adapt(self, inputs: Inputs) -> Inputs: ...
    def infer(self, adapted: Inputs) -> Outputs: ...


class Decoder(Engine, Protocol):
    """The engine of a model that generates. Each `infer` starts a new sequence."""

    def extend(self, inputs: Inputs) -> Outputs:
        """Continues the last sequence, given just the new tokens and the mask of all tokens."""


class Backend(ABC):
    """The form in which a model is compressed, and how that becomes OpenVINO IR."""

    kept_in: ClassVar[str | None] = None  # the job's folder for this form. None: it is the IR
    uses_device: ClassVar[bool] = False  # it compresses on the job's device, not just the CPU
    engines: ClassVar[tuple[str, ...]] = ()  # the runtimes besides OpenVINO that run this form
    tasks: ClassVar[tuple[str, ...] | None] = None  # None: any
    takes_generative: ClassVar[bool] = False
    # As module:class, the backend to use for a model of several graphs. It also gets the predictor.
    for_several_graphs: ClassVar[str | None] = None
    # The model types that a fault in a library blocks, each with that fault.
    blocked: ClassVar[Mapping[str, str]] = {}

    def __init__(self, conversion: Conversion) -> None:
        self.conversion = conversion

    @classmethod
    def for_model(cls, conversion: Conversion, predictor: "Predictor") -> "Backend":
        if predictor.graphs and cls.for_several_graphs:
            return cast(Backend, resolve_name(cls.for_several_graphs)(conversion, predictor))
        return cls(conversion)

    @abstractmethod
    def convert(self, network: Any, folder: Path) -> None:
        """Saves a torch network in this backend's form."""

    @abstractmethod
    def load(self, folder: Path) -> Any: ...

    @abstractmethod
    def save(self, model: Any, folder: Path) -> None: ...

    @abstractmethod
    def adapt_inputs(self, model: Any, inputs: Inputs) -> Any:
        """Converts a predictor's batch to the inputs that this form takes."""

    @abstractmethod
    def outputs(self, model: Any, batches: Sequence[Inputs]) -> list[Outputs]:
        """Returns the model's outputs in f32 arithmetic, without this CPU's int8 saturation."""

    @abstractmethod
    def nodes(self, model: Any) -> Sequence[Node] | None:
        """Returns each node with the torch module that it came from. None: the model is torch."""

    def changed(self, model: Any, batches: "Stream", change: Change) -> Any:
        """Returns the model once `change` has compressed each of its graphs."""
        return change("", model, batches.then(partial(self.adapt_inputs, model)))

    def operations_in(self, graph: Any, chosen: Collection[Operation]) -> Collection[Operation]:
        """Returns those of the network's operations that this graph of it computes."""
        return chosen

    def copy(self, model: Any) -> Any:
        return deepcopy(model)

    def engine(self, saved: Path, settings: RuntimeConfig) -> Engine:
        """Opens the saved form on one of its `engines`."""
        raise NotImplementedError(f"{type(self).__name__} has engines, so it must define engine()")

    def default_outputs(self, saved: Path, batches: Sequence[Inputs]) -> list[Outputs] | None:
        """Returns the saved form's outputs on its own runtime, with default options.

        None if the form has no runtime of its own. The job fails if this raises.
        """
        return None

    @abstractmethod
    def export(self, saved: Path, folder: Path) -> None:
        """Converts the saved form to `folder/openvino_model.xml`."""
