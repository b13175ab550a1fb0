"""Many small fits at once: summaries of groups and of windows, and the solutions that they give."""
