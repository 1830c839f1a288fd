"""What NNCF leaves undone, or does wrong, when it quantizes an FX graph."""

from collections.abc import Collection
from typing import Any

import nncf


def repaired(graph_module: Any, ignored: Collection[str]) -> Any:
    _widen_zero_points(graph_module)
    return _with_int8_embeddings(graph_module, ignored)


def _widen_zero_points(graph_module: Any) -> None:
    """Makes the zero points int32, since subtracting them in 8 bits would wrap round."""
    for node in graph_module.graph.nodes:
        if "dequantize_per_channel" in str(node.target):
            owner, _, name = node.args[2].target.rpartition(".")
            module = graph_module.get_submodule(owner)
            setattr(module, name, getattr(module, name).int())


def _with_int8_embeddings(graph_module: Any, ignored: Collection[str]) -> Any:
    """Quantizes the embeddings, which NNCF skips although they are a third of DistilBERT."""
    calls = [node for node in graph_module.graph.nodes if node.op == "call_function"]
    others = [n.name for n in calls if n.name in ignored or "aten.embedding" not in str(n.target)]
    if len(others) == len(calls):
        return graph_module
    scope = nncf.IgnoredScope(names=others, validate=False)
    mode = nncf.CompressWeightsMode.INT8_SYM
    return nncf.compress_weights(graph_module, mode=mode, ignored_scope=scope).float()
