#!/usr/bin/env bash
# Usage: setup.sh PYTHON DIR
# Adds msmodelslim's scheduler to PYTHON's torch. DIR/python is then an interpreter that sees it.
set -euo pipefail
python=$(cd "$(dirname "$1")" && pwd)/$(basename "$1")
rm -rf "$2"
mkdir -p "$2"
dir=$(cd "$2" && pwd)

# Only what the scheduler imports: the rest of the toolkit would bring a second torch.
"$python" -m pip install --quiet --no-compile --no-deps --target "$dir/site" msmodelslim==26.1.0 \
    bracex==3.4 easydict==1.13 pygtrie==2.6.2 PyYAML==6.0.5 wcmatch==13.0.2

printf '#!/usr/bin/env bash\nTORCH_DEVICE_BACKEND_AUTOLOAD=0 PYTHONPATH=%q exec %q "$@"\n' \
    "$dir/site" "$python" > "$dir/python"
chmod +x "$dir/python"
