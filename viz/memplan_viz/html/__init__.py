"""The HTML report, and the arena as SVG."""
