"""The Configure pane: profiles and their fields."""
