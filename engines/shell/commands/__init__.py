"""What each simple command would do."""
