"""The help for the keys of a command's profile."""

from profiles.core.keys import COMMON, top

FIELDS = [top("command", "words", "The program and its arguments. No shell reads them."), *COMMON]
