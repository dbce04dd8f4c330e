"""Whether the checkpoint at --load suits a launch."""
