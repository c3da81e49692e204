"""Questions about a finished plan: what is live when, why the peak is so high, and what other methods would take."""
