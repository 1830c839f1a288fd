"""A classifier that adds up a vector for each token."""

import torch

WIDTH = 16


class Bag(torch.nn.Module):
    def __init__(self, tokens, classes):
        super().__init__()
        self.bag_shape = [tokens, classes]
        self.vectors = torch.nn.Parameter(0.1 * torch.randn(tokens, WIDTH))
        self.head = torch.nn.Linear(WIDTH, classes)

    def forward(self, input_ids, attention_mask):
        vectors = torch.nn.functional.embedding(input_ids, self.vectors)
        return {"logits": self.head((vectors * attention_mask[..., None]).sum(1))}
