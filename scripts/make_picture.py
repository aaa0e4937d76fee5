"""Makes docs/status.svg from the real output of `servepin status`. Needs numpy and two cores.

Two workers join a private ledger. One multiplies matrices, and borrows from the idle one.
"""

import contextlib
import io
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path

from rich.console import Console
from rich.text import Text

PICTURE = Path(__file__).resolve().parents[1] / "docs/status.svg"
COLUMNS, TRIES = 80, 60
WORKER = """
import sys, numpy, servepin
name, load = sys.argv[1:]
worker = servepin.join(name)
worker.ready()
matrix = numpy.ones((1024, 1024))
print(flush=True)
while load == "busy":
    with worker.request():
        matrix @ matrix
sys.stdin.read()
"""


def status_during_a_loan(ledger: str) -> str:
    env = {**os.environ, "SERVEPIN_DIR": ledger, "FORCE_COLOR": "1", "COLUMNS": str(COLUMNS)}
    env["TERM"] = "xterm"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with contextlib.ExitStack() as stack:
        for name, load in (("embeddings", "busy"), ("reranker", "idle")):
            command = [sys.executable, "-c", WORKER, name, load]
            worker = stack.enter_context(subprocess.Popen(command, env=env, **pipes))
            stack.callback(worker.kill)
            if not worker.stdout.readline():
                sys.exit(f"The worker {name} did not start.")
        for _ in range(TRIES):
            command = [sys.executable, "-m", "servepin", "status"]
            output = subprocess.check_output(command, env=env, text=True)
            if "borrows" in output:
                return output
    sys.exit("No worker borrowed. Try again on a quiet machine with at least two cores.")


def main() -> None:
    with tempfile.TemporaryDirectory() as ledger:
        output = status_during_a_loan(ledger)
    console = Console(record=True, width=COLUMNS, file=io.StringIO())
    console.print(Text.from_ansi(output.rstrip()))
    svg = console.export_svg(title="servepin status", unique_id="status")
    # Rich's template would fetch a font from the web.
    PICTURE.write_text(re.sub(r"\s*@font-face \{.*?\}", "", svg, flags=re.DOTALL))
    print(f"Wrote {PICTURE}")


if __name__ == "__main__":
    main()
