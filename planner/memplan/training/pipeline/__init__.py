"""Pipeline-parallel training: one step's micro-batches unrolled under a schedule, and planned stage by stage."""
