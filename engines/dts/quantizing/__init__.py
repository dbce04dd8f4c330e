"""What quantising a model reads and writes. Nothing here needs torch."""
