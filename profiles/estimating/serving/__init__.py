"""A vLLM profile as the serving estimate takes it, and what its load tests have measured."""
