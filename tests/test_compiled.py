import os
import subprocess
import sys

import pytest

LOOP = """
from uqpop.compiled import compiled

@compiled(nogil=True)
def total(count):
    return sum([i for i in range(count)])

print(total(5), len(total.signatures))
"""


@pytest.mark.parametrize("writable", [True, False])
def test_a_loop_is_compiled_whether_or_not_its_cache_can_be_written(tmp_path, writable):
    (tmp_path / "loop.py").write_text(LOOP)
    # A file in place of a folder stops root too, which permissions do not.
    blocked = tmp_path / "__pycache__"
    if not writable:
        blocked.touch()
    places = dict.fromkeys(["HOME", "XDG_CACHE_HOME", "NUMBA_CACHE_DIR"], str(blocked))
    printed = subprocess.check_output(
        [sys.executable, tmp_path / "loop.py"], env=os.environ | places
    )
    assert printed.split() == [b"10", b"1"]
    assert any(tmp_path.rglob("*.nbi")) == writable
