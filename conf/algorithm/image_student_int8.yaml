# @package _global_
# As image_student_float, then quantizes.
defaults:
  - image_student_float
  - /algorithm/quantization@algorithm
