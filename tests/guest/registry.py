"""The checks of one boot, each with the faults that must make it fail."""

import json
import time
import traceback


class Checks:
    """Check functions, which take a stage of the given class."""

    def __init__(self, stage_class):
        self._stage_class = stage_class
        self.faults = {}

    def fails_with(self, *faults):
        def register(check):
            self.faults[check] = faults
            return check

        return register

    def run(self, results, only=""):
        """Run each check whose name has `only` in it, and write the outcomes as lines of JSON."""
        with open(results, "w", buffering=1) as file:
            for check, faults in self.faults.items():
                for fault in (None, *faults) if only in check.__name__ else ():
                    started = time.monotonic()
                    row = [check.__name__, fault, *self._outcome(check, fault)]
                    print(json.dumps(row), file=file)
                    print(f"{time.monotonic() - started:.1f} s", *row, flush=True)

    def _outcome(self, check, fault):
        """`failed` is a check's own verdict; `broke` is any other trouble."""
        try:
            with self._stage_class(fault) as stage:
                check(stage)
        except AssertionError as error:
            detail = str(error) or traceback.format_exc()
            is_expected = self._stage_class.reasons.get(fault, "") in detail
            return "failed" if is_expected else "broke", detail
        except Exception:
            return "broke", traceback.format_exc()
        return "passed", ""
