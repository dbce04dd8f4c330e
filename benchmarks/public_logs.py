"""Scores `moetui report` on labelled logs: `python -m benchmarks.public_logs FOLDER`.

FOLDER holds the logs and `labels.json`. That gives for each file's name the texts of which the
failing line must hold one, or null for a healthy run. Label a set before you first run this on it.
"""

import json
import sys
from pathlib import Path

from profiles.core import outputs


def main(folder: Path) -> None:
    labels: dict[str, list[str] | None] = json.loads((folder / "labels.json").read_text())
    right: dict[bool, list[bool]] = {True: [], False: []}
    for name, texts in labels.items():
        source = outputs.find(str(folder / name))
        scan = source.scan()
        scan.advance(finished=True)
        failure = source.failure(scan)
        is_right = any(text in failure.text for text in texts or ()) if failure else texts is None
        right[texts is not None].append(is_right)
        if not is_right:
            print(f"{name}: expected {texts}, got", failure and (failure.line, failure.text[:200]))
    print(f"The right line in {sum(right[True])} of {len(right[True])} failures")
    print(f"No alarm on {sum(right[False])} of {len(right[False])} healthy logs")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
