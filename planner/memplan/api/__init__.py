"""The public functions, and the few more that the commands need. `memplan.__all__` says which are public."""
