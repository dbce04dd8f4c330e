"""Finding text in a log."""
