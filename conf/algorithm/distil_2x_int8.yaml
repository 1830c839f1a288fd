# @package _global_
# As distil_2x_float, then quantizes.
defaults:
  - distil_2x_float
  - /algorithm/quantization@algorithm
