"""What Graphviz draws, and the running of it."""
