"""A profile as a TOML file: its values, their fields, and where files are kept."""
