# @package _global_
# The README's headline recipe. Add data=sst2 or data.path=FOLDER.
defaults:
  - override /model: bert
  - override /algorithm: [movement_sparsity, distillation, quantization]

benchmark:
  sequence_length: 128
