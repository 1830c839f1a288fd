"""The interface by which a plugin stores a network that its library cannot build."""

from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any


class Structure(ABC):
    """Describes a network's shape, so that it can be built again before its weights are loaded.

    Example:
        class FewerBlocks(Structure):
            def describe(self, network):
                return getattr(network, "kept_blocks", None)

            def rebuild(self, description, library_network):
                return keep_blocks(library_network(), description)
    """

    @abstractmethod
    def describe(self, network: Any) -> Any:
        """Returns JSON for `rebuild`, or None if this plugin did not shape the network."""

    @abstractmethod
    def rebuild(self, description: Any, library_network: Callable[[], Any]) -> Any:
        """Returns a network of that shape, with any weights.

        `library_network()` gives the one that config.json describes. Change it in place, or
        return a network of your own without calling it.
        """
