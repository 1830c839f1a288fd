"""`experiment=fastest`: a descent on tuning rows, its delivery, and the finals."""
