# @package _global_
# Merges a vision transformer's tokens, with no training, then quantizes.
defaults:
  - /algorithm/token_merging@algorithm
  - /algorithm/quantization@algorithm
  - _self_
