"""Tries the passes, lets the runtime assess the result, and verifies it. Nothing here knows a pass by name."""
