"""Each command's flags. Every command imports all of this, so it imports nothing heavy."""
