"""From words as written to their values."""
