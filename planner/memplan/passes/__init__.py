"""Changes to a graph, and choices on it, that come before its lifetimes are taken."""
