"""Stand-ins for launchers, schedulers and containers, which record what a script starts."""

import os
import shutil
from dataclasses import dataclass
from pathlib import Path

_RECORDED = """
    torchrun python python3 deepspeed accelerate ft_launcher msrun megatron module conda rsync
    ibstat pkill
""".split()
_STARTING = "srun mpirun mpiexec aprun apptainer singularity docker ssh pdsh ray numactl".split()
_PLAIN = {
    "squeue": "",
    "sacct": "exit 1",
    "hostname": "echo n1",
    "shuf": "echo 20001",
    "date": "echo 20260101",
    "sleep": "exec /bin/sleep 0.05",
    "scontrol": '[ "$2" = job ] && echo "   Command=$COMMAND" || echo n1',
    "mkdir": 'for a; do case $a in -*|/tmp/*|[!/]*) ;; *) exit;; esac; done; /bin/mkdir "$@"',
}
# What differs between any two shells, and the marks by which moetui finds its job.
_IGNORED = {"_", "SHLVL", "MOETUI_JOB", "MOETUI_JOB_FOLDER", "PYTEST_CURRENT_TEST"}
_IGNORED |= {"LC_CTYPE"}  # which Python makes up, as it may have for the tests


@dataclass
class Call:
    program: str
    cwd: str
    args: list[str]
    env: dict[str, str]


class StandIns:
    def __init__(self, folder, home):
        self.bin, self.records, self.held = folder / "bin", folder / "records", folder / "held"
        self.bin.mkdir(parents=True)
        self.records.mkdir()
        own = dict.fromkeys(_RECORDED, "record") | dict.fromkeys(_STARTING, "start")
        for name, source in (own | {"sbatch": "sbatch"}).items():
            text = Path(__file__).with_name(source).read_text()
            self.add(
                name, text.replace("@RECORDS@", str(self.records)).replace("@HOME@", str(home))
            )
        for name, line in _PLAIN.items():
            self.add(name, f"#!/bin/sh\n{line}\n")

    def add(self, name, text):
        (self.bin / name).write_text(text)
        (self.bin / name).chmod(0o755)

    def take(self):
        """The calls since the last time."""
        calls = []
        for path in sorted(self.records.iterdir()):
            words, _, env = os.fsdecode(path.read_bytes()).partition("\2")
            program, cwd, *args = words.split("\0")[:-1]
            pairs = (entry.split("=", 1) for entry in env.split("\0")[:-1] if "=" in entry)
            calls.append(Call(program, cwd, args, {n: v for n, v in pairs if n not in _IGNORED}))
        shutil.rmtree(self.records)
        self.records.mkdir()
        return [call for call in calls if call.args[:1] not in (["--version"], ["--overlap"])]
