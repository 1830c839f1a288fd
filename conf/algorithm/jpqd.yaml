# Joint pruning, quantization and distillation, in one training run.
defaults:
  - movement_sparsity
  - distillation
  - qat
  - _self_

movement_sparsity:
  target_sparsity: ${oc.select:model.sparsity,0.7}
