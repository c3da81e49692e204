"""Results as text: for a terminal, and in JSON, Markdown and CSV."""
