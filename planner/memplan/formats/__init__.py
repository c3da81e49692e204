"""Bytes to graphs, and plans to bytes. Nothing outside this package knows a framework."""
