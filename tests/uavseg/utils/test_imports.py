import subprocess
import sys

PROGRAM = """
import atexit, gc
from uavseg.utils.imports import freeze_gc_after_imports

atexit.register(lambda: print(gc.get_freeze_count()))
with freeze_gc_after_imports():
    pass
print(gc.get_freeze_count())
"""


def test_freeze_gc_after_imports_unfreezes_at_exit():
    output = subprocess.check_output([sys.executable, "-c", PROGRAM])
    count_after_imports, count_at_exit = map(int, output.split())
    assert count_after_imports > 0
    assert count_at_exit == 0
