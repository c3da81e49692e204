"""The CI gate: judge models against their baselines and capacities."""
