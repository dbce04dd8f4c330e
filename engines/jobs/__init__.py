"""Plans, job folders, and the backends that run them."""
