"""vLLM profiles, model folders and the stand-in, in the test's working folder."""

import json
import shlex
import socket
import sys
from pathlib import Path

from engines.jobs import store
from profiles.actions import gate
from profiles.core import profile
from tests.support import DATA

CAPTURES = DATA / "logs/vllm"
STAND_IN = Path(__file__).with_name("stand_in.py")
SHAPE = {"num_attention_heads": 32, "num_key_value_heads": 8, "max_position_embeddings": 4096}


def install_stand_in():
    """Returns the `launch.python` beside which it is."""
    command = Path("env/bin/vllm").absolute()
    command.parent.mkdir(parents=True, exist_ok=True)
    command.write_text(
        f'#!/bin/sh\nexec {shlex.join([sys.executable, "-S", str(STAND_IN)])} "$@"\n'
    )
    command.chmod(0o755)
    return str(command.with_name("python"))


def model_folder(name, **config):
    folder = Path("models", name)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(SHAPE | config))
    return folder


def published(name):
    """A folder with only the config of a real model."""
    (config,) = (DATA / "serving/configs").glob(f"*--{name}.json")
    folder = Path("models", name)
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_bytes(config.read_bytes())
    return folder


def write_server(model, *words, more="gpu_gib = 80"):
    lines = ["format = 1", 'kind = "vllm"', 'mode = "serve"', f"extra_args = {json.dumps(words)}"]
    path = Path("server.toml").absolute()
    path.write_text("\n".join([*lines, more, "[model.1]", f'path = "{published(model)}"', ""]))
    return path


def write_profile(*models, batches=(1, 8), more="", name="sweep"):
    """A model is the name of a fault of the stand-in, or any other name for none."""
    lines = ["format = 1", 'kind = "vllm"', more, "[launch]", f'python = "{install_stand_in()}"']
    for number, model in enumerate(models, 1):
        lines += [f"[model.{number}]", f'path = "{model_folder(model)}"', f"batches = {[*batches]}"]
        lines += ["prompts = [128]", "completions = [32]"]
    path = Path(f"{name}.toml").absolute()
    path.write_text("\n".join(lines) + "\n")
    return path


def launch(path, *sets):
    return gate.launch(gate.prepare(profile.load(str(path)).overridden(sets, [])))


def run(path, *sets):
    return store.wait(launch(path, *sets))


def calls():
    """The arguments of each benchmark or server that was started."""
    every = map(json.loads, Path("calls.jsonl").read_text().splitlines())
    return [words for words in every if words != ["--version"]]


def value_of(flag, words):
    return words[words.index(flag) + 1]


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
