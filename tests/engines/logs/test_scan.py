import functools
import math
import shutil
import stat
from pathlib import Path

import pytest

from benchmarks import big_log
from engines import home
from engines.errors import UserError
from engines.logs.formats.megatron.parser import MegatronParser
from engines.logs.io import cache
from engines.logs.scan import LogScan
from tests.support import iteration_line, read_text

LOG = Path("big.log")


@pytest.fixture
def first():
    big_log.write(LOG, 5 << 20)
    return remembered()


def remembered(**options):
    scan = LogScan(LOG, MegatronParser, remember=True)
    scan.advance(finished=True, **options)
    return scan


def resumes():
    return remembered(limit=1).offset == LOG.stat().st_size


def saved():
    (path,) = (home.scratch_folder() / "readings").iterdir()
    return path


def test_reopening_resumes_with_all_that_was_learned(first):
    again = remembered(limit=1)
    assert (again.offset, again.parser) == (first.offset, first.parser)
    failure = again.failures.failure
    assert failure == first.failures.failure
    assert (failure.rank, failure.host) == (big_log.FAILING_RANK, big_log.FAILING_HOST)
    assert big_log.KEYWORD in LOG.read_text().split("\n")[failure.line - 1]


def test_what_is_saved_is_private_and_quotes_no_line(first):
    assert stat.S_IMODE(saved().stat().st_mode) == 0o600
    assert big_log.KEYWORD not in saved().read_text()


@pytest.mark.parametrize("change", ["truncated", "rotated", "rewritten"])
def test_another_log_in_its_place_is_read_afresh(first, change):
    content = b"MemoryError\n" + b"filler\n" * (700_000 if change == "truncated" else 900_000)
    if change == "rotated":
        LOG.rename("old.log")
    LOG.write_bytes(content)
    first.advance(finished=True)
    for scan in (first, remembered()):
        assert (scan.failures.failure.kind, scan.parser.charts) == ("host_oom", [])


@pytest.mark.parametrize("damage", [lambda old: old[:-9], lambda old: old.replace(b"43", b"44")])
def test_a_damaged_cache_is_ignored(first, damage):
    saved().write_bytes(damage(saved().read_bytes()))
    assert not resumes()
    assert remembered().failures.failure == first.failures.failure


def test_an_unwritable_cache_is_ignored():
    home.scratch_folder().mkdir(parents=True, exist_ok=True)
    (home.scratch_folder() / "readings").touch()
    big_log.write(LOG, 5 << 20)
    assert remembered().failures.failure.kind == "gpu_oom"


def test_a_small_log_is_not_remembered():
    big_log.write(LOG, 1 << 20)
    remembered()
    assert not (home.scratch_folder() / "readings").exists()


def test_half_a_line_is_not_remembered_as_a_whole_one():
    LOG.write_text("filler\n" * 900_000 + "Memory")
    remembered()
    with LOG.open("a") as log:
        log.write("Error\n")
    assert remembered().failures.failure.line == 900_001


def test_a_log_that_appears_late():
    scan = LogScan(LOG, MegatronParser)
    with pytest.raises(UserError, match="cannot read"):
        scan.advance(finished=False)
    LOG.write_text(iteration_line(1))
    scan.advance(finished=False)
    assert scan.parser.progress.done == 1


def test_a_line_longer_than_any_block():
    scan = read_text(iteration_line(1) + "x" * (20 << 20) + iteration_line(2) + "MemoryError\n")
    assert (scan.parser.progress.done, scan.failures.failure.line) == (2, 3)


@pytest.fixture
def installed(monkeypatch):
    copy = shutil.copytree(cache._ENGINES, Path("engines"), ignore=shutil.ignore_patterns("*.pyc"))
    monkeypatch.setattr(cache, "_ENGINES", copy)
    return copy


def start_moetui(monkeypatch, at=math.inf):
    monkeypatch.setattr(cache, "LOADED_AT", at)
    monkeypatch.setattr(cache, "_our_code", functools.cache(cache._our_code.__wrapped__))


@pytest.mark.parametrize("name", ["masking.py", "logs/diagnosis/fixes.toml", "vllm/results.py"])
def test_any_change_of_code_or_data_empties_the_cache(name, installed, monkeypatch):
    start_moetui(monkeypatch)
    cache.save(Path("some.log"), {"steps": 3})
    start_moetui(monkeypatch)
    assert cache.load(Path("some.log")) == {"steps": 3}
    with (installed / name).open("a") as file:
        file.write("\n")
    start_moetui(monkeypatch)
    assert cache.load(Path("some.log")) is None


def test_a_dashboard_left_open_over_an_upgrade_caches_only_for_itself(installed, monkeypatch):
    start_moetui(monkeypatch, at=(installed / "masking.py").stat().st_ctime - 1)
    cache.save(Path("some.log"), {"steps": 3})
    assert cache.load(Path("some.log")) == {"steps": 3}
    start_moetui(monkeypatch)
    assert cache.load(Path("some.log")) is None
