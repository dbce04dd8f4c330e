"""A trainer that does as it is told, to put a guard to work."""

import json
import sys
from pathlib import Path

from engines.jobs import store
from tests.support import moetui_json

# Each word of $FAULTS is for one attempt: KIND@STEP, or anything else for none.
_TRAINER = """
import os, pathlib, signal, sys, time
given = dict(zip(sys.argv, sys.argv[1:]))
with open("attempts", "a") as attempts:
    faults = os.environ.get("FAULTS", "").split()[attempts.tell():]
    attempts.write("x")
kind, _, at = (faults or [""])[0].partition("@")
saved, loss, leaving = pathlib.Path(given["--save"]), 0, []
tracker = saved / "latest_checkpointed_iteration.txt"
if "--exit-signal-handler" in sys.argv:
    signal.signal(signal.SIGTERM, lambda *_: leaving.append(1))
done = int(tracker.read_text()) if "--load" in given and tracker.exists() else 0
if kind == "flag":
    sys.exit("steps.py: error: unrecognized arguments: --no-such-flag")
time.sleep(float(at) if kind == "compile" else 0)
for step in range(done + 1, 13):
    time.sleep(float(os.environ.get("STEP_S", 0)))
    if str(step) == at:
        if kind == "hang":
            time.sleep(1000)
        if kind == "cut":
            (saved / f"iter_{step - 1:07d}/state.pt").write_bytes(b"PK")
        if kind in ("kill", "cut"):
            os.kill(os.getpid(), signal.SIGKILL)
        if kind == "raise":
            raise IndexError("sample 4711 is out of range")
        if kind == "ecc":
            host = os.environ["SLURMD_NODENAME"]
            print("RuntimeError: CUDA error: uncorrectable ECC error encountered", flush=True)
            sys.exit(f"srun: error: {host}: task 0: Exited with exit code 1")
        if kind == "evaluate":
            print("Evaluating on 8 samples", flush=True)
            time.sleep(2)
            print(f" validation loss at iteration {step - 1} | lm loss value: 1.0 |", flush=True)
        loss = float("nan") if kind == "nan" else loss
    print(f" iteration {step}/ 12 | elapsed time per iteration (ms): 5.0 |"
          f" lm loss: {loss + 13 - step:.6E} |", flush=True)
    if step % 4 == 0 or leaving:
        (saved / f"iter_{step:07d}").mkdir(parents=True, exist_ok=True)
        (saved / f"iter_{step:07d}/state.pt").write_text(str(loss))
        tracker.write_text(str(step))
    if leaving:
        sys.exit()
    if loss and step == 11:
        time.sleep(1000)
"""


def lay_out():
    """Returns a profile. There is a script too, `steps.sh`."""
    Path("steps.py").write_text(_TRAINER)
    Path("tell").write_text("#!/bin/sh\ncat >> told\n")
    Path("tell").chmod(0o755)
    Path("steps.toml").write_text(
        f'script = "steps.py"\n[launch]\nlauncher = "none"\npython = "{sys.executable}"\n'
        '[megatron]\nsave = "saved"\n'
    )
    Path("steps.sh").write_text(
        f"export PYTHONPATH=/opt/megatron\n{sys.executable} steps.py --num-layers 2 --save saved"
        " 2>&1 | tee train.log\n"
    )
    return "steps.toml"


def launch(faults, *sets, what=None):
    name = lay_out()
    words = [f"--set={s}" for s in ["guard.notify=./tell", f"env.FAULTS={faults}", *sets]]
    return store.find(moetui_json("run", "--force", *words, *(what or [name]))["id"])


def told():
    lines = Path("told").read_text().splitlines() if Path("told").exists() else []
    return [*map(json.loads, lines)]


def events():
    return [each["event"] for each in told()]


def steps(job):
    return [
        row["iteration"]
        for row in moetui_json("report", job.id, status=int(job.state == "failed"))["iterations"]
    ]
