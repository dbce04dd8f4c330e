"""From a token budget and a layout to the rest of a run: its schedule and its data."""
