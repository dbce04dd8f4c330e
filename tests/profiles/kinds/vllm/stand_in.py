"""A stand-in for `vllm` and its benchmark scripts, for what the real rig cannot do quickly or at
all: other versions, a vendor's lists, hanging. tests/rigs/test_vllm.py has the real thing.

It notes each call in `calls.jsonl`. A model's name chooses a fault. Rates follow from the point.
"""

import argparse
import itertools
import json
import os
import socket
import sys
import time
from pathlib import Path

CAPTURES = Path(__file__).resolve().parents[3] / "data/logs/vllm"
VERSION = os.environ.get("STAND_IN_VERSION", "0.35.0")


def benchmark(words, *, is_script):
    minor = 7 if is_script else int(VERSION.split(".")[1])
    parser = argparse.ArgumentParser(allow_abbrev=False)
    for name in ("--model", "--output-json"):
        parser.add_argument(name, required=True)
    for name in ("num-prompts", "input-len", "output-len", "random-input-len", "random-output-len"):
        parser.add_argument(f"--{name}", type=int, nargs="+")
    args = parser.parse_known_args(words)[0]
    if minor < 14 and args.random_input_len:
        parser.error("unrecognized arguments: --random-input-len")
    prompts, completions = args.input_len, args.output_len
    if 14 <= minor <= 32:
        prompts, completions = args.random_input_len or [1024], args.random_output_len or [128]
    name = Path(args.model).name
    pair = zip if name == "pairing" else itertools.product
    for (prompt, completion), batch in itertools.product(
        pair(prompts, completions), args.num_prompts
    ):
        misbehave(name, batch)
        measure(batch, 1024 if name == "deaf" else prompt, completion, args.output_json)


def misbehave(name, batch):
    if name == "greedy" and batch > 8 and not Path("mended").exists():
        print('Traceback (most recent call last):\n  File "x.py", line 1, in <module>')
        print('torch.OutOfMemoryError: CUDA out of memory. Tried to allocate "2.00" GiB')
        sys.exit("RuntimeError: Engine core initialization failed. See root cause above.")
    while name == "slow" and batch > 1 and not Path("go-on").exists():
        Path("waiting").touch()
        time.sleep(0.05)


def measure(batch, prompt, completion, result_file):
    seconds = completion * (1 + batch / 16 + (batch / 48) ** 2) / 100 + prompt * batch / 1e5
    seconds /= float(os.environ.get("STAND_IN_SPEED", 1))
    tokens = batch * (prompt + completion)
    rates = batch / seconds, tokens / seconds, batch * completion / seconds
    print("ERROR 01-01 10:00:00 [config.py:43] Failed to import Triton kernels.")
    print(f"Processed prompts: 100%|##| {batch}/{batch} [00:01<00:00]", end="\r")
    print(
        "Throughput: {:.2f} requests/s, {:.2f} total tokens/s, {:.2f} output tokens/s".format(
            *rates
        )
    )
    fields = {"elapsed_time": seconds, "num_requests": batch, "total_num_tokens": tokens}
    fields |= {"requests_per_second": rates[0], "tokens_per_second": rates[1]}
    Path(result_file).write_text(json.dumps(fields, indent=4))


def last(flag, words):
    return words[len(words) - words[::-1].index(flag)]


def load(words):
    """A result as the real client prints it. A token takes 5 ms, and 1 more for each user."""
    users, requests, prompt, completion = (
        int(last(f"--{name}", words))
        for name in ("max-concurrency", "num-prompts", "random-input-len", "random-output-len")
    )
    socket.create_connection(("127.0.0.1", int(last("--port", words)))).close()
    name = Path(last("--model", words)).name
    misbehave(name, users)
    done = requests - (name == "dropping" and users > 1)
    tpot_ms, ttft_ms = 5 + users, 40 + 10 * users
    rate = users * 1000 / (ttft_ms + completion * tpot_ms)
    figures = {
        "Successful requests": done,
        "Failed requests": requests - done,
        "Maximum request concurrency": users,
        "Total input tokens": done * prompt,
        "Total generated tokens": done * completion,
        "Request throughput (req/s)": f"{rate:.2f}",
        "Output token throughput (tok/s)": f"{rate * completion:.2f}",
        "Total token throughput (tok/s)": f"{rate * (prompt + completion):.2f}",
    }
    for metric, ms in {"TTFT": ttft_ms, "TPOT": tpot_ms}.items():
        factors = {"Mean": 1, "Median": 1, "P50": 1, "P90": 1.5, "P99": 2}
        figures |= {f"{label} {metric} (ms)": f"{ms * f:.2f}" for label, f in factors.items()}
    print(*(f"{label + ':':<40} {value:<10}" for label, value in figures.items()), sep="\n")
    Path(last("--result-filename", words)).write_text(json.dumps({"completed": done}))


def serve(words):
    """Replays a real server's lines about its load, and its metrics."""
    from http.server import BaseHTTPRequestHandler, HTTPServer

    class Metrics(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(404 if Path("no-metrics").exists() else 200)
            self.end_headers()
            self.wfile.write((CAPTURES / "metrics.txt").read_bytes())

    host, port = (last(name, words) for name in ("--host", "--port"))
    Path("server.pid").write_text(str(os.getpid()))
    if Path(words[1]).name == "broken":
        sys.exit("ValueError: No available memory for the cache blocks.")
    while Path("loading").exists():
        time.sleep(0.05)
    server = HTTPServer(("127.0.0.1", int(port)), Metrics)
    print(f"INFO 12-25 13:52:29 [entry.py:139] Starting vLLM server on http://{host}:{port}")
    print("INFO:     Application startup complete.")
    print(*(line for line in (CAPTURES / "serve.log").open() if "Avg prompt" in line), flush=True)
    server.serve_forever()


if __name__ == "__main__":
    words = sys.argv[1:]
    with Path("calls.jsonl").open("a") as calls:
        print(json.dumps(words), file=calls)
    if words == ["--version"]:
        print(f"INFO 01-01 10:00:00 [__init__.py:244] Automatically detected platform.\n{VERSION}")
    elif words[0] == "serve":
        serve(words)
    elif words[:2] == ["bench", "serve"]:
        load(words)
    else:
        benchmark(words, is_script=words[0] != "bench")
