"""A simulator input. Exported or run, it is the Megatron launch that was simulated."""
