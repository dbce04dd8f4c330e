"""One folder for each kind of job."""
