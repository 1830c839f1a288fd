# @package _global_
# As merge_float, then quantizes.
defaults:
  - merge_float
  - /algorithm/quantization@algorithm
