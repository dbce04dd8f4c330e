"""Changes a script's text so that one thing about its launch changes, and nothing else.

An edit proposes patches, likeliest first. Each is tried by following the patched script, and is
kept only if the launch then has the edit and is otherwise as it was.
"""
