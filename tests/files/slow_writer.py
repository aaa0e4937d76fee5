"""`slow_writer.py FOLDER`: starts to replace a file and a folder, and waits before it is done."""

import select
import sys
from pathlib import Path

from servepin.files import Writes

with Writes() as writes:
    writes.file(Path(sys.argv[1], "config"), "new")
    (writes.folder(Path(sys.argv[1], "1")) / "model").write_text("new")
    print("halfway", flush=True)
    # Python defers a signal that arrives just ahead of a blocking call until that call returns.
    while not select.select([sys.stdin], [], [], 0.1)[0]:
        pass
