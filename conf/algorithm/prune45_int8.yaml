# @package _global_
# As prune45_float, then quantizes.
defaults:
  - prune45_float
  - /algorithm/quantization@algorithm
