"""A status on a machine that we do not have."""

from servepin import CpuSet, Request, plan, read_machine
from servepin._observe.proc.cpu_times import CpuTime
from servepin._observe.status.model import Status, WorkerState
from tests.support.machines import write_machine


def readings(folder, workers, **shape):
    """Two readings a second apart. The first worker borrows from the second; the last drifts."""
    machine = read_machine(write_machine(folder, **shape))
    placements = plan(machine.topology, [Request("m", machine.limits)] * workers).placements
    states = [
        WorkerState(str(n), f"model-{n}", 1000 + n, each, actual=each.cpus, cpu_seconds=0.0)
        for n, each in enumerate(placements)
    ]
    lent, last = placements[1].cpus, placements[-1].cpus
    states[0] = states[0]._replace(actual=states[0].actual | lent, borrowed=lent)
    states[-1] = states[-1]._replace(actual=last | CpuSet([0]), drifted=True)
    online = machine.topology.online
    before = Status("ledger", machine, tuple(states), dict.fromkeys(online, CpuTime(0, 0)), 0.0)
    times = {cpu: CpuTime(0.75, 0.25) for cpu in online}
    return before, before._replace(cpu_times=times, time=1.0)
