"""The work that a `dts` profile runs. `main` is the worker."""
