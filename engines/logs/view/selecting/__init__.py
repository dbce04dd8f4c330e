"""Which lines of a log are shown: by rank, by severity, and with repeats folded."""
