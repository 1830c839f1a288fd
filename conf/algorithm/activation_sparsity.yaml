activation_sparsity:
  sparsity: 0.25
  sparsity_by_scopes: []
  ignored_scopes: []

# Declared so that Hydra accepts algorithm.KEY for algorithm.activation_sparsity.KEY.
sparsity: null
sparsity_by_scopes: null
ignored_scopes: null
