# Several jobs at a time on this machine. Needs the extra `parallel`.
defaults:
  - joblib

n_jobs: 2  # each holds its own copies of the model
batch_size: 1
