"""A log as bytes and lines: reading by offset, safe text and the cache."""
