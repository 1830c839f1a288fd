"""Puts rows of several lengths into padded batches, in so few shapes that memory levels off."""

from collections.abc import Sequence

# OpenVINO keeps several megabytes of kernels for each shape that a dynamic model has met.
LENGTH_STEP = 16
BATCH_SIZES = (1, 2, 4, 8, 16)
MOST_BATCH_TOKENS = 512  # a larger batch takes no less time for each row
CALL_TOKENS = 24  # one more call costs as much as so many tokens of padding


def padded_length(length: int) -> int:
    step = max(LENGTH_STEP, 2 ** (length.bit_length() - 3))  # four lengths for each doubling
    return length + -length % step


def group_rows(lengths: Sequence[int]) -> list[list[int]]:
    """Returns the rows of each batch, with the least cost in calls and padded tokens."""
    order = sorted(range(len(lengths)), key=lengths.__getitem__)
    # For each count of the shortest rows: their least cost, and the size of their last batch.
    cheapest = [(0, 0)]
    for count, row in enumerate(order, 1):
        length = padded_length(lengths[row])
        most_rows = min(count, max(MOST_BATCH_TOKENS // length, 1))
        choices = [
            (cheapest[count - size][0] + CALL_TOKENS + size * length, size)
            for size in BATCH_SIZES
            if size <= most_rows
        ]
        cheapest.append(min(choices))
    batches, end = [], len(order)
    while end:
        start = end - cheapest[end][1]
        batches.append(order[start:end])
        end = start
    return batches
