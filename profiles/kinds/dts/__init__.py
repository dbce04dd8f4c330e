"""Work for the distributed task scheduler: quantising, timed stand-ins, or the user's script."""
