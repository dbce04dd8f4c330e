"""Who printed a line, by the prefix of a server's worker, of Ray, MPI, Compose or Kubernetes."""

import re

_N = r"(\d{1,9})"
_RANK = re.compile(
    rf"\(\w{{0,60}}(?:\[rank={_N}\]| rank={_N}) pid="  # Ray, and an older vLLM
    rf"|: rank {_N} (?:died from signal|exited with code)"
    rf"|^\[{_N}\] (?!\d)"  # MPICH's and Intel MPI's -prepend-rank
    rf"|\d\d:\d\d:\d\d(?:\.\d{{1,6}})?(?: [A-Z_]{{2,9}}\d{{1,4}}){{0,3}}? TP{_N}[ \]]"  # SGLang
    rf"|^[a-z][\w-]{{0,60}}\.[\w.-]{{1,200}} {_N}: "  # Cray's mpiexec --label
)
_WORKER = re.compile(r"\((?:Vllm)?Worker((?:[_ ][A-Z]{2,3}\d{1,5}){1,6}) pid=")
_HOST = re.compile(
    r"\bpid=\d{1,9}, ip=([\d.]{7,15})\) "  # Ray
    r"|^\[pod/([\w.-]{1,253})/[\w.-]{1,100}\] "  # kubectl logs --prefix
    r"|^([a-zA-Z][\w.-]{0,100}[-_]\d{1,4}) {1,40}\| "  # Compose's container
    r"|^([a-z][\w-]{0,60}\.[\w.-]{1,200})(?: \d{1,9}: |: rank \d)"  # Cray's mpiexec
    r"|^(?=\S{0,100}\d)(?!\d+:)([\w.-]{1,100}): [\w.]{1,200}(?:Error|Exception|\.[A-Z])"  # pdsh
)


def rank(line: str, tensor_parallel_size: int | None) -> int | None:
    if worker := _WORKER.search(line):
        places = {name: int(n) for name, n in re.findall(r"([A-Z]+)(\d+)", worker[1])}
        if places.get("DP") and not places.get("PP") and "EP" in places:
            return places["EP"]
        if places.get("PP") and places.get("DP"):
            return None
        if group := places.get("PP") or places.get("DP"):
            size = tensor_parallel_size if "TP" in places else 1
            return group * size + places.get("TP", 0) if size else None
        return places.get("TP", 0)
    found = _RANK.search(line)
    return int(found[found.lastindex or 0]) if found else None


def host(line: str) -> str | None:
    found = _HOST.search(line)
    return found[found.lastindex or 0] if found else None
