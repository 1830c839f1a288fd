"""Merges a text's most similar tokens after the encoder's first attention."""

from dataclasses import asdict, dataclass
from typing import Any

import torch
from torch import nn
from torch.nn import functional

from runner.networks.calling import family_of, find_blocks

MERGER = "_runner_text_merger"  # on the network
MASKED = -1e4  # added to the attention score of a slot that holds no token. It fits f16
TRAINING_STEP = 8  # training keeps a multiple of this many slots, since each shape needs kernels
# Cosines lie between -1 and 1, so these come before or after all of them.
LOWEST, LOWER, HIGHEST = -4.0, -3.0, 4.0


@dataclass(frozen=True)
class TextMerging:
    percent: int  # of a long text's tokens are merged into the others
    separator: int | None  # the token that ends a pair's query, which stays whole
    fewest_kept: int = 32  # of a text's tokens. A short text has little to merge, or to gain


@dataclass(frozen=True)
class Slots:
    """The places that a batch's tokens are merged into."""

    of_token: torch.Tensor  # [row, token]
    attention_mask: torch.Tensor  # with it, a slot draws as much attention as its tokens did


class TextMerger:
    """The hooks of one network, and what they pass to each other during a call.

    Each row keeps a number of tokens that depends on that row alone, and not on its padding.
    """

    def __init__(self, settings: TextMerging, norm_path: str) -> None:
        self.settings, self.norm_path = settings, norm_path
        self._call: dict[str, Any] = {}

    def read_ids(self, table: nn.Module, arguments: tuple[Any, ...]) -> None:
        self._call = {"ids": arguments[0], "states": []}

    def read_mask(self, block: nn.Module, arguments: tuple[Any, ...]) -> None:
        mask = arguments[1]
        if mask is None:
            self._call["is_real"] = torch.ones_like(self._call["ids"], dtype=torch.bool)
        else:
            first_row = mask[:, 0, 0]
            self._call["is_real"] = first_row if mask.dtype == torch.bool else first_row > -1

    def merge(self, norm: nn.Module, given: Any, states: torch.Tensor) -> torch.Tensor:
        is_real = self._call["is_real"]
        with torch.autocast(states.device.type, enabled=False):
            tokens = states.float()
            slot_of_token, slots = self._assign(tokens.detach(), is_real, norm.training)
            members = ((slot_of_token[:, None] == slots[:, None]) & is_real[:, None]).float()
            sizes = members.sum(-1, keepdim=True)
            # Einsum is used because NNCF leaves it in float, and it is faster than a scatter.
            merged = torch.einsum("bst,btf->bsf", members, tokens) / sizes.clamp(min=1)
            mask = sizes.clamp(min=1).log() + MASKED * (1 - sizes.clamp(max=1))
        self._call["slots"] = Slots(slot_of_token, mask.transpose(1, 2)[:, None])
        return merged.to(states.dtype)

    def weigh(self, block: nn.Module, arguments: tuple[Any, ...]) -> tuple[Any, ...]:
        return (arguments[0], self._call["slots"].attention_mask, *arguments[2:])

    def keep_states(self, block: nn.Module, given: Any, states: torch.Tensor) -> None:
        self._call["states"].append(states)

    def copy_back(self, block: nn.Module, given: Any, states: torch.Tensor) -> torch.Tensor:
        """Gives each token its slot's state, so that any library's pooling still works."""
        return _take(states, self._call["slots"].of_token)

    def end_call(self, encoder: nn.Module, given: Any, outputs: Any) -> None:
        """Hidden states are given for each token, as a teacher has them."""
        if first := getattr(outputs, "hidden_states", None):
            later = (self.copy_back(encoder, given, states) for states in self._call["states"])
            outputs.hidden_states = (first[0], *later)
        self._call = {}

    def _assign(
        self, tokens: torch.Tensor, is_real: torch.Tensor, is_training: bool
    ) -> tuple[torch.Tensor, torch.Tensor]:
        """Keeps the tokens least like any before them. Returns each token's slot, and the slots."""
        places = torch.arange(tokens.shape[1], device=tokens.device)
        stays_alone = self._stays_alone(places) & is_real
        alone_count = stays_alone.long().sum(1)
        rest = is_real.long().sum(1) - alone_count
        kept_of_rest = (rest * (100 - self.settings.percent) + 99) // 100
        fewest = rest.clamp(max=self.settings.fewest_kept)
        kept_count = alone_count + torch.maximum(kept_of_rest, fewest)

        directions = functional.normalize(tokens, dim=-1)
        cosines = torch.einsum("bif,bjf->bij", directions, directions)
        can_share = is_real & ~stays_alone
        comes_before = (places[:, None] > places) & can_share[:, None]
        likeness = cosines.masked_fill(~comes_before, -2).amax(-1)
        likeness = likeness.masked_fill(stays_alone, LOWER).masked_fill(places == 0, LOWEST)
        width = kept_count.max()
        if is_training:
            width = width + -width % TRAINING_STEP
        kept = likeness.masked_fill(~is_real, HIGHEST).argsort(-1)[:, :width]

        slots = places[:width]
        is_used = slots < kept_count[:, None]
        is_open = is_used & (slots >= alone_count[:, None])
        nearness = _take(cosines, kept).masked_fill(~is_open[..., None], LOWEST)
        is_own = (kept[..., None] == places) & is_used[..., None]
        return nearness.masked_fill(is_own, HIGHEST).argmax(1), slots

    def _stays_alone(self, places: torch.Tensor) -> torch.Tensor:
        """The class token does. So does a query, or a passage's matches would vanish into it."""
        if self.settings.separator is None:
            return places == 0
        is_separator = (self._call["ids"] == self.settings.separator).long()
        return is_separator.cumsum(1) - is_separator == 0


def _take(values: torch.Tensor, places: torch.Tensor) -> torch.Tensor:
    """Returns `values[row, places[row]]` for each row, by one look-up in a flat table."""
    starts = torch.arange(values.shape[0], device=values.device)[:, None] * values.shape[1]
    taken = values.flatten(0, 1).index_select(0, (starts + places).flatten())
    return taken.view(places.shape[0], places.shape[1], values.shape[2])


def merge_text_tokens(network: Any, settings: TextMerging) -> None:
    """Makes an encoder with absolute positions merge its tokens, in place."""
    if text_merger(network):  # a resumed run restores what it has just set up
        return
    blocks, family = find_blocks(network), family_of(network)
    assert family is not None
    norm_path = f"{next(iter(blocks))}.{family.sublayers[0].norm}"
    merger = vars(network)[MERGER] = TextMerger(settings, norm_path)
    first, *later = blocks.values()
    network.get_input_embeddings().register_forward_pre_hook(merger.read_ids)
    first.register_forward_pre_hook(merger.read_mask)
    network.get_submodule(norm_path).register_forward_hook(merger.merge)
    for block in later:
        block.register_forward_pre_hook(merger.weigh)
    for block in blocks.values():
        block.register_forward_hook(merger.keep_states)
    if network.base_model is network:  # a reranker's head reads only the class token
        [first, *later][-1].register_forward_hook(merger.copy_back)
    network.base_model.register_forward_hook(merger.end_call)


def text_merger(network: nn.Module) -> TextMerger | None:
    return vars(network).get(MERGER)


def describe_text_merging(network: nn.Module) -> dict[str, Any] | None:
    merger = text_merger(network)
    return asdict(merger.settings) if merger else None
