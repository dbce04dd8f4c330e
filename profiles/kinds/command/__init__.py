"""Any command, run as a job."""
