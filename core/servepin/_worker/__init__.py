"""A process as a worker: joining, following the plan, and serving requests.

`placing` runs on servepin's own thread, and is the only code that changes the placement.
`serving` runs on the program's threads, where a signal handler can interrupt it at any point.

Locks are taken in this order, and none is held while waiting for a lent core:

1. `joining._process.lock`, while a `join` waits for servepin's thread.
2. The lock of `BackgroundThread`, which its thread holds for as long as it runs, and then the
   worker's lock over one step, for which `os.closerange` waits.
3. The planners' file lock in the ledger, and never together with the next one.
4. `RequestTracker.lock`, over the open requests, the loan and the affinity masks.
"""
