"""The options of `estimate` and `search` that are for vLLM."""

import argparse


def add_traffic(command: argparse.ArgumentParser, *, has_limits: bool = False) -> None:
    group = command.add_argument_group("for vLLM")
    group.add_argument("--input-len", type=int, metavar="N", help="tokens in a prompt")
    group.add_argument("--output-len", type=int, metavar="N", help="tokens in an answer")
    group.add_argument("--concurrency", type=int, metavar="N", help="users, with a request each")
    if has_limits:
        group.add_argument("--ttft-ms", type=float, metavar="N", help="limit to the first token")
        group.add_argument("--tpot-ms", type=float, metavar="N", help="limit for each later one")
