# @package _global_
# As prune60_float, then quantizes.
defaults:
  - prune60_float
  - /algorithm/quantization@algorithm
