"""Training: the user's script or the built-in trainer, with Megatron's flags."""
