"""Search, filters and folding."""
