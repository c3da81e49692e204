"""All that lowers the peak. Each pass declares itself as `PASS`, and has a line in model/registry.py."""
