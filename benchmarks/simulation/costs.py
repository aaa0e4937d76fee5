"""What each step of a worker costs in the simulation, in seconds.

The source is `python -m benchmarks.worker` on two cores of a virtual machine with an AMD EPYC.
Each comment names the row. The figures marked as estimates are too small for a row of their own.
"""

REQUEST = 150e-6  # "a narrow request, outside its operators"
LOOK = 32e-6  # "a look at the lenders during a loan", with cold caches
LOAN = 170e-6  # "with checkpoints", 1 to 2 threads: charged again for each change of width
START_THREAD = 37e-6  # "growing" a libgomp team, charged for each new thread

END_THREAD = 5e-6  # an estimate: the caller only wakes it
MOVE_THREAD = 2e-6  # an estimate: one system call, for a thread that sleeps
LOCK = 2e-6  # an estimate: one system call, to take or test the lock on a lender
READ_LENDER = 1e-6  # an estimate: for each lender, when the lending table has changed
POLL_DELAY = 55e-6  # the kernel's default timer slack, by which an owner oversleeps
