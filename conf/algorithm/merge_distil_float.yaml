# @package _global_
# Merges 45% of a text's tokens and prunes 55% of the weights, with distillation.
defaults:
  - /algorithm/token_merging@algorithm
  - /algorithm/refit_pruning@algorithm
  - /algorithm/distillation@algorithm
  - _self_

algorithm:
  token_merging:
    token_reduction: 0.45
  refit_pruning:
    target_sparsity: 0.55
    refit_samples: 256
    cuts: 4
  distillation:
    hidden_layers: 2
    spans_per_row: 3

train:
  learning_rate: 8.0e-4
  rate_for_width: 384
