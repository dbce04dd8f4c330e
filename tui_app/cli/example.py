"""`moetui example`."""

import importlib.util
import shlex
import sys
from argparse import Namespace

from engines import home
from engines.errors import UserError, explained
from engines.files import create_file
from engines.interpreters import how_to_add
from engines.jobs.torchrun import LOOPBACK_ENV
from profiles.document import store
from tui_app.cli import output

_SCRIPT, _TRAINER = "train.sh", "pretrain_gpt.py"


def example(args: Namespace) -> int:
    folder = home.typed_path(args.folder)
    texts = {name: (store.BUNDLED / "tutorial" / name).read_text() for name in (_SCRIPT, _TRAINER)}
    interface = LOOPBACK_ENV["GLOO_SOCKET_IFNAME"]
    texts[_SCRIPT] = (
        texts[_SCRIPT]
        .replace("GLOO_SOCKET_IFNAME=lo", f"GLOO_SOCKET_IFNAME={interface}")
        .replace("PYTHON=python", f"PYTHON={shlex.quote(sys.executable)}")
    )
    with explained(f"write to {folder}"):
        if there := [name for name in texts if (folder / name).exists()]:
            raise UserError(f"{folder} already has {' and '.join(there)}: name a new folder")
        folder.mkdir(parents=True, exist_ok=True)
        for name, text in texts.items():
            create_file(folder / name, text.encode())
    output.say(f"Wrote {_SCRIPT} and {_TRAINER} to {folder}. Go there, and try: moetui {_SCRIPT}")
    if not importlib.util.find_spec("megatron"):
        output.complain(f"the example needs torch and megatron-core: {how_to_add('train')}")
    return output.FINE
