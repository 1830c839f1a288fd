refit_pruning:
  target_sparsity: 0.3
  target_speedup: null
  speedup_against: baseline
  min_sparsity: 0
  max_sparsity: null
  refit_samples: 512
  ignored_scopes: []
  cuts: 6
  first_cut: 0.7
  cutting_share: 0.3

# Declared so that Hydra accepts algorithm.KEY for algorithm.refit_pruning.KEY.
target_sparsity: null
target_speedup: null
speedup_against: null
min_sparsity: null
max_sparsity: null
refit_samples: null
ignored_scopes: null
cuts: null
first_cut: null
cutting_share: null
