# @package _global_
# Joint pruning, quantization and distillation, in one training run.
defaults:
  - /algorithm/movement_sparsity@algorithm
  - /algorithm/distillation@algorithm
  - /algorithm/qat@algorithm
  - _self_

algorithm:
  movement_sparsity:
    target_sparsity: ${oc.select:model.sparsity,0.7}

train:
  auto_steps: 1300  # a quantized step costs more
