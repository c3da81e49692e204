"""Training steps: roles, stages and blocks, and pipeline schedules."""
