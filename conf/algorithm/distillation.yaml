distillation:
  teacher: null
  teacher_revision: null
  student: null
  student_revision: null
  alpha: 0.9
  task_weight: null
  temperature: 2
  hidden_weight: 5
  hidden_layers: 4
  spans_per_row: 2
  max_stored_gb: 8

# Declared so that Hydra accepts algorithm.KEY for algorithm.distillation.KEY.
teacher: null
teacher_revision: null
student: null
student_revision: null
alpha: null
task_weight: null
temperature: null
hidden_weight: null
hidden_layers: null
spans_per_row: null
max_stored_gb: null
