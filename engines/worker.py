"""Starts one of moetui's workers: `python /path/to/worker.py MODULE ARGS...`.

It is run by path, so the interpreter needs no moetui installed, and an `engines` folder in the
working directory or on PYTHONPATH cannot take the place of ours.
"""

import importlib
import sys
from pathlib import Path


def main() -> None:
    here = Path(__file__).resolve().parent
    # Python put this folder on the path, where our `megatron` would hide NVIDIA's.
    others = [entry for entry in sys.path if Path(entry).resolve() != here]
    sys.path[:] = [str(here.parent)]
    importlib.import_module("engines")
    sys.path[:] = others
    importlib.import_module(sys.argv[1]).main(sys.argv[2:])


if __name__ == "__main__":
    main()
