"""Pictures of a layout. Each fits the box that it is given, and none relies on colour alone."""
