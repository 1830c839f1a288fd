"""Puts rows of several lengths into padded batches, in so few shapes that memory levels off.

OpenVINO keeps about 7 MB of kernels for each number of tokens that a call has had, however they
were split into rows. So single rows and batches are padded to the same few numbers.
"""

from collections.abc import Sequence
from functools import cache

MOST_BATCH_ROWS = 16
SHORTEST_BATCHED_ROW = 12
CALL_TOKENS = 36  # one more call costs as much as so many tokens of padding


class Shapes:
    def __init__(self, call_tokens: Sequence[int]) -> None:
        """`call_tokens` ascend. A single row that is longer has four lengths for each doubling."""
        self.call_tokens = call_tokens
        self.padded_length = cache(self._padded_length)

    def _padded_length(self, rows: int, length: int) -> int | None:
        """Returns the length for a batch, or None if no usual shape holds it."""
        if rows == 1:
            step = 2 ** max(length.bit_length() - 3, 0)
            fitting = (tokens for tokens in self.call_tokens if tokens >= length)
            return next(fitting, length + -length % step)
        needed = rows * max(length, SHORTEST_BATCHED_ROW)
        for tokens in self.call_tokens:
            if tokens >= needed and tokens % rows == 0:
                return tokens // rows
        return None

    def group_rows(self, lengths: Sequence[int]) -> list[list[int]]:
        """Returns the rows of each batch, with the least cost in calls and padded tokens."""
        order = sorted(range(len(lengths)), key=lengths.__getitem__)
        # For each count of the shortest rows: their least cost, and the size of their last batch.
        cheapest = [(0, 0)]
        for count, row in enumerate(order, 1):
            choices = []
            for size in range(1, min(count, MOST_BATCH_ROWS) + 1):
                if length := self.padded_length(size, lengths[row]):
                    cost = cheapest[count - size][0] + CALL_TOKENS + size * length
                    choices.append((cost, size))
            cheapest.append(min(choices))
        batches, end = [], len(order)
        while end:
            start = end - cheapest[end][1]
            batches.append(order[start:end])
            end = start
        return batches


FINE = Shapes((16, 32, 48, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320, 384))
COARSE = Shapes((32, 64, 128, 256))  # for a model whose tokenizer leaves little memory
