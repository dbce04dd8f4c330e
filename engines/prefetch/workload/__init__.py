"""The worker: a mixture-of-experts model in MLX that streams its experts from blob files."""
