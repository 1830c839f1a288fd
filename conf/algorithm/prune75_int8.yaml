# @package _global_
# As prune75_float, then quantizes.
defaults:
  - prune75_float
  - /algorithm/quantization@algorithm
