movement_sparsity:
  control: target
  enable_structured_masking: true
  warmup_start_epoch: 0
  warmup_end_epoch: null
  power: 3
  target_sparsity: ${oc.select:model.sparsity,0.83}
  target_speedup: null
  speedup_against: baseline
  min_sparsity: 0
  scoring: magnitude
  importance_regularization_factor: 0.05
  init_importance_threshold: null
  final_importance_threshold: 0
  sparse_structure_by_scopes: null
  target_scopes: null
  ignored_scopes: []
  validate_scopes: true

# Declared so that Hydra accepts algorithm.KEY for algorithm.movement_sparsity.KEY.
control: null
enable_structured_masking: null
warmup_start_epoch: null
warmup_end_epoch: null
power: null
target_sparsity: null
target_speedup: null
speedup_against: null
min_sparsity: null
scoring: null
importance_regularization_factor: null
init_importance_threshold: null
final_importance_threshold: null
sparse_structure_by_scopes: null
target_scopes: null
ignored_scopes: null
validate_scopes: null
