"""Runs a OneFlow program with other Plans than its own. Nothing here knows what a Plan holds."""
