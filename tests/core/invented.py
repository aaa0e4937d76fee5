"""Machines as values, for tests of the planner, and seeded generators of awkward ones."""

from servepin import Core, CpuSet, Limits, Node, Options, Quota, Request, Topology, plan

cpus = CpuSet.parse


def topology(*nodes, smt=1, nodes_per_socket=1):
    """Each node lists its L3 caches, as a letter a core: `"ppee ppee"`. p is fast and e slow."""
    total = sum(len(node.replace(" ", "")) for node in nodes)
    cores, l3 = [], 0
    for number, node in enumerate(nodes):
        for cache in node.split():
            for letter in cache:
                threads = CpuSet(range(len(cores), total * smt, total))
                cores.append(Core(threads, number, number // nodes_per_socket, l3, letter == "e"))
            l3 += 1

    def groups(field):
        return tuple(
            CpuSet.union(core.cpus for core in cores if getattr(core, field) == value)
            for value in range(getattr(cores[-1], field) + 1)
        )

    described = {
        number: Node(own, 1 << 30, {other: 10 + abs(other - number) for other in range(len(nodes))})
        for number, own in enumerate(groups("node"))
    }
    online = CpuSet(range(total * smt))
    return Topology(online, tuple(cores), groups("package"), groups("l3"), described)


def limits(machine, allowed=None, *, quota=None, group="pod", **more):
    whole = Limits(machine.online, CpuSet(machine.nodes), (Quota(group, quota),) if quota else ())
    return whole._replace(cpus=allowed or machine.online, **more)


def request(machine, name="worker", *, within=None, **settings):
    """Keywords that are options go there, and the others to the request."""
    options = {key: settings.pop(key) for key in Options._fields if key in settings}
    return Request(name, within or limits(machine), Options(**options), **settings)


def seated(machine, requests):
    """The requests, each remembering its place in a new plan."""
    placements = plan(machine, requests).placements
    return [each._replace(previous=placed) for each, placed in zip(requests, placements)]


def even_topology(rng):
    node = " ".join(["p" * rng.randint(1, 6)] * rng.randint(1, 4))
    nodes = [node] * rng.choice([1, 2, 2, 4])
    return topology(*nodes, smt=rng.choice([1, 2]), nodes_per_socket=rng.choice([1, 2]))


def awkward_topology(rng):
    letters = rng.choice(["p", "p", "pe"])

    def cache():
        return "".join(sorted(rng.choices(letters, k=rng.randint(1, 4)), reverse=True))

    nodes = [" ".join(cache() for _ in range(rng.randint(1, 3))) for _ in range(rng.randint(1, 4))]
    return topology(*nodes, smt=rng.choice([1, 2, 4]), nodes_per_socket=rng.choice([1, 2]))


def some_cpus(rng, machine):
    return CpuSet(rng.sample(list(machine.online), rng.randint(1, len(machine.online))))


def mixed_requests(rng, machine):
    """Workers of a few containers, each with any of the options."""
    views = [
        limits(
            machine,
            rng.choice([None, some_cpus(rng, machine)]),
            quota=rng.choice([None, None, None, 0.5, 2.5, 6]),
            group=f"container {number}",
            nodes=CpuSet(rng.sample(list(machine.nodes), rng.randint(1, len(machine.nodes)))),
        )
        for number in range(rng.randint(1, 3))
    ]
    choices = {
        "weight": [0.5, 2, 5],
        "cores": [1, 2, 3],
        "cpus": [some_cpus(rng, machine), cpus("0-1,900")],
        "node": [cpus("0"), cpus("1"), cpus("0,2")],
        "smt": [True],
        "reserve": [1, 2],
        "workers": [2, 4],
        "pin": [True, False],
        "gpu": ["0"],
        "gpu_node": [0, 1],
        "max_threads": [1, 3],
    }
    return [
        request(
            machine,
            rng.choice("ab"),
            within=rng.choice(views),
            **{name: rng.choice(values) for name, values in choices.items() if rng.random() < 0.15},
        )
        for _ in range(rng.randint(1, 8))
    ]
