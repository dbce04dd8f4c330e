"""Model lists and scripts in, and lists out again."""

from pathlib import Path

import pytest

from engines.errors import UserError
from engines.jobs.words import Expand
from profiles.actions import importing
from profiles.core import profile
from profiles.importing import writing
from tests.support import DATA, moetui, moetui_json

LINES = [
    "big;/models/big;4;1,8;128,512;64;bfloat16;4096;0.95",
    "small;org/small;1;32;16;16;auto;auto;0.9",
]
MESSY = f"\ufeff# ours\r\n\r\n  # indented\r\n {LINES[0].replace(';', ' ; ')} ;\r\n{LINES[1]}"
BY_LIST = (DATA / "vllm_by_list.sh").read_text()


def specs(text, **variables):
    Path("script.txt").write_text(text)
    written = writing.write(importing.read(Path("script.txt"), variables), Path("imported"))
    return [profile.load(str(path)).spec() for path in written]


def test_an_earlier_releases_export_still_imports():
    found = importing.read(DATA / "vllm_sweep_without_markers.sh")
    values = found.launches[0].values
    assert (values["model", "1", "path"], found.left_out) == ("/models/small", [])
    assert values["model", "1", "batches"] == ["1", "8"]


def test_a_list_goes_in_and_comes_out_clean():
    Path("models.txt").write_text(MESSY)
    moetui("import", "models.txt", "-o", "imported")
    assert moetui("export", "imported/models.toml", "--models").stdout.splitlines()[1:] == LINES
    assert "trust-remote-code" not in moetui("export", "imported/models.toml").stdout


def test_a_bad_list_writes_nothing():
    Path("models.cfg").write_text(f"{LINES[0]}\n{LINES[1].replace(';32;', ';3x;')}")
    assert "models.cfg:2: batches" in moetui("import", "models.cfg", "-o", "out", status=2).stderr
    assert not Path("out").exists()


@pytest.mark.parametrize("place", ["as written", "beside", "given", "nowhere"])
def test_a_script_that_reads_a_list(place):
    name = {"beside": "models.cfg"}.get(place, "mine.cfg")
    Path(name).write_text(MESSY)
    text = BY_LIST.replace("/cluster/bench/models.cfg", name) if place == "as written" else BY_LIST
    (spec,) = specs(text, **({"LIST": name} if place == "given" else {}))
    models = [(model.name, model.tp, model.prompts) for model in spec.models.values()]
    assert models == ([] if place == "nowhere" else [("big", 4, (128, 512)), ("small", 1, (16,))])
    assert spec.env == {
        "HIP_VISIBLE_DEVICES": "0,1,2,3",
        "NCCL_ALGO": "Ring",
        "LD_LIBRARY_PATH": Expand("/opt/vendor/lib:${LD_LIBRARY_PATH}"),
        "VLLM_RANK0_NUMA": "3",
    }
    assert spec.sweep.script == "/cluster/bench/benchmark_throughput_vendor.py"
    assert (spec.sweep.results, spec.sweep.takes_lists) == ("/cluster/bench/out", True)
    assert spec.flags == {"trust-remote-code": ()}


def test_without_its_list_a_script_has_no_verdict():
    (launch,) = moetui_json("check", DATA / "vllm_by_list.sh", status=2)
    assert launch["ok"] is None
    assert "--var LIST=FILE" in launch["findings"][0]["message"]


def test_loops_become_lists():
    (spec,) = specs("""#!/bin/bash
#SBATCH --gres=gpu:2
source /envs/vllm/bin/activate
for model in /m/a /m/b; do for n in 1 8; do for pair in "64 8" "512 32"; do
    set -- $pair
    numactl -l vllm bench throughput --model $model -tp 2 --num-prompts=$n --dataset-name random \\
        --random-input-len $1 --random-output-len $2 --enforce-eager --tokenizer $model/tok
done; done; done
""")
    points = {(m.name, *point) for m in spec.models.values() for point in m.points(paired=False)}
    assert points == {(m, n, *pair) for m in "ab" for n in (1, 8) for pair in [(64, 8), (512, 32)]}
    assert spec.models["model.1"].flags == ("--tokenizer", "/m/a/tok")
    assert spec.flags == {"enforce-eager": ()}
    assert (spec.launch.backend, spec.launch.wrapper) == ("slurm", ["numactl", "-l"])
    assert spec.launch.setup == ["source /envs/vllm/bin/activate"]


@pytest.mark.parametrize(
    "start",
    ["/env/bin/vllm serve", "/env/bin/python -m vllm.entrypoints.openai.api_server --model"],
)
def test_a_server_is_imported_and_stays_on_loopback(start):
    (spec,) = specs(f"nohup {start} /m/a --port 9000 --served-model-name chat -tp 2 > log &")
    (model,) = spec.active.values()
    assert (spec.mode, spec.serve.host, spec.serve.port) == ("serve", "127.0.0.1", 9000)
    assert (model.name, model.path, model.tp) == ("chat", "/m/a", 2)
    assert spec.launch.python == "/env/bin/python"


def test_a_size_that_the_script_is_given_is_asked_for():
    script = "vllm bench throughput --model /m -tp $1 --input-len 8 --output-len 8"
    with pytest.raises(UserError, match="--var 1=VALUE"):
        specs(script)
    assert specs(script, **{"1": "4"})[0].models["model.1"].tp == 4


def test_vllm_beside_training_is_left_out():
    Path("both.sh").write_text("vllm serve /m &\ntorchrun pretrain_gpt.py --num-layers 2\n")
    found = importing.read(Path("both.sh"))
    assert [launch.script for launch in found.launches] == ["pretrain_gpt.py"]
    assert "both.sh:1: vLLM" in found.left_out[0]


@pytest.mark.parametrize(
    "sets",
    [
        [],
        ["mode=serve", "launch.backend=local"],
        [
            "sweep.script=benchmark_throughput.py",
            "sweep.takes_lists=true",
            "sweep.lengths=paired",
        ],
    ],
)
def test_an_exported_script_comes_back_as_the_same_job(sets):
    script = profile.load("vllm-sweep").overridden(sets, []).script()
    specs(script)
    assert profile.load("imported/script.toml").script() == script
