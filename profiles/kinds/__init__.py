"""The registry of kinds. A new kind is a module in this package and an entry here."""

from profiles.kinds import command, train

KINDS = {kind.name: kind for kind in (train.KIND, command.KIND)}
