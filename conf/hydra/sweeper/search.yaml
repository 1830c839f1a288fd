# Optuna, in memory. Needs the extra `optuna`, and an objective.
defaults:
  - optuna
  - _self_

sampler:
  seed: ${seed}  # so that a resumed study asks for the same trials
n_trials: 20
n_jobs: 1
