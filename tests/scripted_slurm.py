"""A stand-in for Slurm's commands, for what the real rig cannot do on demand: forget a job,
keep accounts, reuse a number, or let minutes pass. tests/rigs/test_slurm.py has the real thing."""

import json
import os
import re
import time
from pathlib import Path

from engines.errors import UserError
from engines.jobs.job import inspect
from engines.jobs.slurm import client, queue_cache
from tests.support import start


class ScriptedSlurm:
    def __init__(self, monkeypatch):
        self.jobs, self.calls, self.accounts = {}, [], None
        self.refusal, self.sinfo, self.cluster = None, "", ""
        self.is_blank = False  # squeue succeeds, and lists nothing
        self.answer = "A notice from the site\n{}\n"  # of sbatch; with None it hangs
        self._next_number = 100
        monkeypatch.setattr(client, "call", self._call)
        monkeypatch.setattr(client, "is_present", lambda: True)

    def submit(self, *sets):
        return start("true", sets=["launch.backend=slurm", *sets])

    def set(self, job, **fields):
        self.jobs[client.number_of(job.slurm_id)].update(fields)

    def begin(self, job, attempt=0):
        (job.folder.path / f"started.{attempt}").write_text("n[1-2]\n")
        self.set(job, State="RUNNING", Reason="None", NodeList="n[1-2]", RestartCnt=attempt)

    def end(self, job, code, state, attempt=0):
        if code is not None:
            (job.folder.path / f"exit.{attempt}").write_text(str(code))
        self.set(job, State=state, EndTime=int(time.time()))

    def later(self, job=None, seconds=100):
        """Makes every file and the last answer that much older, and looks at the job again."""
        for path in Path(os.environ["MOETUI_HOME"]).rglob("*"):
            os.utime(path, (then := path.stat().st_mtime - seconds, then))
        for path in Path(os.environ["MOETUI_HOME"]).glob("jobs/*/job.json"):
            record, status = json.loads(path.read_text()), path.stat()
            path.write_text(json.dumps(record | {"created": record["created"] - seconds}))
            os.utime(path, (status.st_mtime, status.st_mtime))
        for known in self.jobs.values():
            known["SubmitTime"] -= seconds
        if queue_cache.was_ever_asked():
            last = queue_cache._stored()
            times = {"asked": last.asked - seconds, "answered": last.answered - seconds}
            (queue_cache._folder() / "survey.json").write_text(
                last.model_copy(update=times).model_dump_json()
            )
        queue_cache._latest.clear()
        return job and inspect(job.folder)

    def add(self, **fields):
        self._next_number += 1
        number = str(self._next_number)
        usual = {"JobID": number, "State": "PENDING", "Reason": "Priority", "Name": "other"}
        self.jobs[number] = usual | {"SubmitTime": int(time.time()), "WorkDir": Path.cwd()} | fields
        return number

    def count(self, program):
        return sum(call[0] == program for call in self.calls)

    def _call(self, program, *words, **_):
        self.calls.append((program, *words))
        if self.refusal:
            raise UserError(self.refusal)
        return getattr(self, f"_{program}")(*words)

    def _sbatch(self, *words):
        if "--test-only" in words:
            return ""
        after = [n for word in words for n in word.partition("afterany:")[2].split(":") if n]
        number = self.add(Command=" ".join(words[-2:]), After=after)
        if self.answer is None:
            raise client.NoAnswer("sbatch gave no answer in 60 s")
        return self.answer.format(number + self.cluster)

    def _squeue(self, *words):
        if self.is_blank or bool(self.cluster) != any(
            word.startswith("--clusters") for word in words
        ):
            return ""
        columns = re.findall(r"(\w+):(.)", next(w for w in words if w.startswith("--Format")))
        rows = (
            [f"{job.get(name, '')}{end}" for name, end in columns] for job in self.jobs.values()
        )
        return "".join("".join(row) + "\n" for row in rows)

    def _sacct(self, *_):
        if self.accounts is None:
            raise UserError("Slurm accounting storage is disabled")
        return self.accounts

    def _scancel(self, *words):
        if self.jobs.get(words[-1], {}).get("State") in ("PENDING", "RUNNING"):
            self.jobs[words[-1]].update(State="CANCELLED", EndTime=int(time.time()))
        return ""

    def _sinfo(self, *_):
        return self.sinfo
