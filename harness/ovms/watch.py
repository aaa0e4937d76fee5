"""Run the command in the arguments, and print its status, output, seconds and peak bytes.

A child's peak counts the pages that it had before its exec, so its parent must be this small.
"""

import json
import resource
import subprocess
import sys
import time

if __name__ == "__main__":
    start = time.perf_counter()
    done = subprocess.run(sys.argv[1:], capture_output=True, text=True)
    peak = resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss << 10
    print(json.dumps([done.returncode, done.stdout, time.perf_counter() - start, peak]))
