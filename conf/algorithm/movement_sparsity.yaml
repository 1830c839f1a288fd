movement_sparsity:
  control: target
  target_sparsity: 0.83
  scoring: magnitude
  warmup_start_epoch: 0
  warmup_end_epoch: null
  power: 3

# Declared so that Hydra accepts algorithm.KEY for algorithm.movement_sparsity.KEY.
control: null
target_sparsity: null
scoring: null
warmup_start_epoch: null
warmup_end_epoch: null
power: null
