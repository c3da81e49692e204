"""A whole eager training step as a graph, recorded on tensors that have no data."""
