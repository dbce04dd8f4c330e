"""The Prefetch pane: when experts were read, and what that hid."""
