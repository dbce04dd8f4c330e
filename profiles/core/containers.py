"""What pyxis needs in order to show a job its own folder and variables."""

from pathlib import Path

from engines.jobs.words import Options, Word
from profiles.core.schema import Spec, chosen


def options(spec: Spec, cwd: Path) -> Options:
    """For srun, where the profile leaves them open."""
    if "container-image" not in chosen(spec.launch.srun):
        return {}
    usual: dict[str, tuple[Word, ...]] = {}
    if not {",", ":"} & {*str(cwd)}:  # which pyxis cannot escape
        usual["container-mounts"] = (f"{cwd}:{cwd}",)
    if inside := _across(spec, cwd, inwards=True) or (cwd if not _mounts(spec) and usual else None):
        usual["container-workdir"] = (str(inside),)
    if spec.env:  # or the image's own values would win
        usual["container-env"] = (",".join(sorted(spec.env)),)
    return {name: words for name, words in usual.items() if name not in spec.launch.srun}


def on_the_host(spec: Spec, cwd: Path, name: str) -> Path:
    """A path that the job names, as this machine has it."""
    given = {**chosen(spec.launch.srun), **options(spec, cwd)}
    inside = Path(str(given.get("container-workdir", (cwd,))[0]), name)
    return _across(spec, inside, inwards=False) or inside


def _across(spec: Spec, path: Path, *, inwards: bool) -> Path | None:
    pairs = [pair if inwards else pair[::-1] for pair in _mounts(spec)]
    for origin, target in sorted(pairs, key=lambda pair: -len(pair[0].parts)):
        if path.is_relative_to(origin):
            return target / path.relative_to(origin)
    return None


def _mounts(spec: Spec) -> list[tuple[Path, Path]]:
    """Each on the host, and in the container."""
    words = chosen(spec.launch.srun).get("container-mounts", ())
    listed = (
        each.split(":") for word in words if isinstance(word, str) for each in word.split(",")
    )
    return [(Path(parts[0]), Path(parts[:2][-1])) for parts in listed]
