"""Read the outputs that an external program wrote."""

import json
from collections.abc import Collection
from pathlib import Path
from typing import Any


def read_outputs(path: Path, ignored: Collection[str] = ()) -> dict[str, Any]:
    """`{output: number or array}` from a JSON file."""
    return {k: v for k, v in json.loads(path.read_bytes()).items() if k not in ignored}
