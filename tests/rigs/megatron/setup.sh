#!/usr/bin/env bash
# Usage: setup.sh PYTHON DIR
# Adds megatron-core 0.21 to PYTHON's torch, in DIR, whichever version PYTHON itself has.
# DIR/python is then an interpreter that sees it.
set -euo pipefail
python=$(cd "$(dirname "$1")" && pwd)/$(basename "$1")
rm -rf "$2"
mkdir -p "$2"
dir=$(cd "$2" && pwd)
here=$(cd "$(dirname "$0")" && pwd)

install() { "$python" -m pip install --quiet --target "$dir/site" "$@"; }
install --no-deps --python-version 3.12 --only-binary :all: --ignore-requires-python \
    megatron-core==0.21.0
# A second release, which shares all else with the first.
"$python" -m pip install --quiet --target "$dir/0.17" --no-deps --python-version 3.12 \
    --only-binary :all: --ignore-requires-python megatron-core==0.17.1
# What megatron.training imports without declaring it.
install --requirement "$here/requirements.txt"
cp "$here/sitecustomize.py" "$dir/site/"

printf '#!/usr/bin/env bash\nPYTHONPATH=%q exec %q "$@"\n' "$dir/site" "$python" > "$dir/python"
chmod +x "$dir/python"
