"""Megatron-Core on CPUs, in the place where a checkout has its own script."""

import sys

from engines.megatron.trainer.main import main

main(sys.argv[1:])
