"""What the dashboard and the command line both do with the simulator."""
