"""The built-in trainer. It needs torch and megatron-core, and nothing else of moetui's."""

TRAINER_MODULE = f"{__name__}.main"
