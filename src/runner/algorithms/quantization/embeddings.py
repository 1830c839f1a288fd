"""The table of tokens in 4 bits. It is most of the bytes of a small text model."""

import math
from collections.abc import Collection
from typing import Any

from runner.plugins import Compression
from runner.scopes import Operation

GROUP_SIZE = 64  # weights for each scale


def token_table(compression: Compression, ignored: Collection[Operation]) -> Operation | None:
    """Returns the token embedding, which is looked up before those of positions and segments."""
    tables = (one for one in compression.operations() if one.function == "embedding")
    table = next(tables, None)
    return None if table in ignored else table


def to_four_bits(model: Any, compression: Compression, table: Operation) -> Any:
    import nncf

    from runner.measure.graph import WEIGHTED_OPS

    own = compression.node_names(model, [table])
    layers = (
        op.get_friendly_name() for op in model.get_ops() if op.get_type_name() in WEIGHTED_OPS
    )
    return nncf.compress_weights(
        model,
        mode=nncf.CompressWeightsMode.INT4_ASYM,
        group_size=math.gcd(GROUP_SIZE, table.width or 1),
        all_layers=True,
        ignored_scope=nncf.IgnoredScope(
            names=[name for name in layers if name not in own], validate=False
        ),
    )
