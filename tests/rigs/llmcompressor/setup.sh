#!/usr/bin/env bash
# Usage: setup.sh PYTHON DIR
# Adds llm-compressor to PYTHON's torch. DIR/python is then an interpreter that sees it.
set -euo pipefail
python=$(cd "$(dirname "$1")" && pwd)/$(basename "$1")
rm -rf "$2"
mkdir -p "$2"
dir=$(cd "$2" && pwd)

# It wants older releases of some packages that moetui has, so they go into a folder of their own.
install() { "$python" -m pip install --quiet --no-compile --target "$dir/site" "$@"; }
install --no-deps llmcompressor==0.15.0 compressed-tensors==0.20.1 auto-round==0.15.1
install transformers==5.21.0 'datasets>=4.8.4' requests pillow py-cpuinfo

printf '#!/usr/bin/env bash\nPYTHONPATH=%q exec %q "$@"\n' "$dir/site" "$python" > "$dir/python"
chmod +x "$dir/python"
