"""The scheduler itself. It runs in users' environments, so it imports nothing but torch."""
