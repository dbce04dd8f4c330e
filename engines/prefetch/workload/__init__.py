"""mlx-lm's models, with experts that are read from disk as they are needed."""
