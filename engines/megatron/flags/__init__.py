"""The flags that moetui knows, with the types, defaults and choices of Megatron 0.21."""
