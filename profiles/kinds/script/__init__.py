"""The user's own bash or sbatch script. It stays the job, and the profile holds only edits."""
