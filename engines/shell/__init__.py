"""Reads a bash script, and finds what it would launch. Nothing here runs or writes anything."""
