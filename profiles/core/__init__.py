"""What every kind builds on: the profile, the registry, planning and monitoring."""
