"""An MLX model that streams its experts from disk: our workload, or the user's own script."""
