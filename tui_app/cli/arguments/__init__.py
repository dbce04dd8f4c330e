"""Each command's flags. Every start imports all of this, so it imports nothing heavy."""
