"""What the kinds' importers share: a script's launches as the values of a profile."""
