"""A servepin runtime for NumExpr, in a package of its own. It uses only public names."""

from servepin import as_request
from servepin.pools import Pool
from servepin.runtimes import Runtime, automatic_worker


class NumExpr(Runtime):
    module = "numexpr"
    title = "NumExpr"
    mapped_files = ("/numexpr/interpreter",)
    thread_variables = ("NUMEXPR_NUM_THREADS",)

    def size(self, module, worker):
        worker.attach(NumExprPool(module))

    def mark_requests(self, module):
        # The process joins at the first call, and each call is one request.
        module.evaluate = as_request(module.evaluate, automatic_worker)


class NumExprPool(Pool):
    def __init__(self, numexpr):
        self._numexpr = numexpr
        self._cap = numexpr.get_num_threads()  # what the user asked for, or NumExpr's default

    def resize(self, threads):
        self._numexpr.set_num_threads(min(threads, self._cap))

    def can_run(self, threads):
        # A new count restarts NumExpr's threads, which costs too much to do for one request.
        return False
