"""The guard itself, which runs inside a job. `engines/guard/guard.sh` starts `main`."""
