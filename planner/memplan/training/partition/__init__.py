"""The runtime graph of a training step: roles, stages, sends and receives, and blocks."""
