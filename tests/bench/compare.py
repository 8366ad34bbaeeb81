"""Lobby against Nchan: fresh servers for every run, and the sides in turn."""

import statistics
from collections.abc import Callable
from dataclasses import dataclass

from figures import FRONTS, cpu_per_delivery, memory_per_socket, number, ratio, say, spread, table
from servers import SIDES, BenchError, Report, fresh_stack

PEER = "nchan"
HEADLINE_SIDES = (PEER, "lobby")
# The others differ from these only in how they treat events.
IDLE_SIDES = (*HEADLINE_SIDES, "nchan-memory", "embedded", "replicas")
# Makes each process allocate what it needs only once, before memory is first read.
WARM_UP = "teams --projects 2 --hosts 2 --duration 50ms"


@dataclass(frozen=True)
class Column:
    title: str
    of: Callable[[Report], float]


@dataclass(frozen=True)
class Scenario:
    arguments: str
    # The first is the figure that is compared.
    columns: tuple[Column, ...]
    target: float | None = None
    seconds: float = 3
    sides: tuple[str, ...] = tuple(SIDES)


CPU = Column("CPU a delivery, µs", cpu_per_delivery)
FRONT_CPU = Column("of it the gateway or nginx", lambda report: cpu_per_delivery(report, FRONTS))
RATE = Column("Deliveries a second", lambda report: report["deliveries_per_second"])
P50 = Column("p50, ms", lambda report: report["latency_ms"]["p50"])
P99 = Column("p99, ms", lambda report: report["latency_ms"]["p99"])
MEMORY = Column("Memory a socket, KiB", memory_per_socket)
FRONT_MEMORY = Column("of it the gateway or nginx", lambda report: memory_per_socket(report, FRONTS))
OWN_MEMORY = Column("The gateway's or nginx's memory a socket, KiB", FRONT_MEMORY.of)

SCENARIOS = {
    "teams": Scenario("teams", (CPU, FRONT_CPU, RATE, P99), target=0.8),
    "crowd": Scenario("crowd", (CPU, FRONT_CPU, RATE, P99), target=0.4, seconds=2),
    "replay": Scenario("replay", (CPU, FRONT_CPU, RATE), target=0.25, seconds=2),
    "paced": Scenario("paced", (P99, P50, CPU), target=2, seconds=4),
    "idle": Scenario("idle", (MEMORY, FRONT_MEMORY), target=0.7, seconds=1, sides=IDLE_SIDES),
    "replayed": Scenario("idle --backlog 20", (OWN_MEMORY,), seconds=16, sides=HEADLINE_SIDES),
}


def measure(
    side: str, scenario: Scenario, seconds: float | None, extra: str, nchan_workers: int = 1, gateway: str | None = None
) -> Report:
    with fresh_stack(gateway) as stack:
        stack.start(SIDES[side], nchan_workers)
        stack.load(WARM_UP)
        say("  " + " ".join(f"{role}={pid}" for role, pid in stack.roles))
        duration = round((seconds or scenario.seconds) * 1000)
        report = stack.load(f"{scenario.arguments} --duration {duration}ms {extra}")
    if report["reconnects"] or report["resyncs"]:
        raise BenchError(f"{report['reconnects']} reconnects and {report['resyncs']} resyncs")
    return report


def compare(names: list[str], runs: dict[str, int], seconds: float | None, extra: str, nchan_workers: int) -> bool:
    """Prints a table for each scenario, then the headline ratios. Returns whether every run passed its checks."""
    headlines, all_passed = [], True
    for name in names:
        scenario, figure = SCENARIOS[name], SCENARIOS[name].columns[0]
        reports: dict[str, list[Report]] = {side: [] for side in runs if side in scenario.sides}
        for run in range(max(runs.values())):
            # Neither side always follows the other.
            for side in [side for side in reports if run < runs[side]][:: -1 if run % 2 else 1]:
                say(f"{name}, {side}, run {run + 1}")
                try:
                    reports[side].append(measure(side, scenario, seconds, extra, nchan_workers))
                    say(f"  {figure.title}: {number(figure.of(reports[side][-1]))}")
                except BenchError as error:
                    say(f"  FAILED: {error}")
                    all_passed = False
        medians = {side: statistics.median(map(figure.of, passed)) for side, passed in reports.items() if passed}
        header = ["Side", "Runs passed", figure.title, "Ratio", *(column.title for column in scenario.columns[1:])]
        rows = [
            row(SIDES[side].title, passed, runs[side], scenario, medians.get(PEER, 0))
            for side, passed in reports.items()
        ]
        table(name, header, rows)
        if scenario.target and all(side in medians for side in HEADLINE_SIDES):
            peer, ours = (medians[side] for side in HEADLINE_SIDES)
            verdict = f"{scenario.target}x, {'met' if ours <= peer * scenario.target else 'MISSED'}"
            headlines.append([name, figure.title, number(peer), number(ours), ratio(ours, peer), verdict])
    if headlines:
        titles = [SIDES[side].title for side in HEADLINE_SIDES]
        table("Medians against the targets", ["Scenario", "Figure", *titles, "Ratio", "Target"], headlines)
    return all_passed


def row(title: str, passed: list[Report], runs: int, scenario: Scenario, peer: float) -> list[str]:
    start = [title, f"{len(passed)} of {runs}"]
    if not passed:
        return start + ["none"] * (len(scenario.columns) + 1)
    first, *rest = ([column.of(report) for report in passed] for column in scenario.columns)
    others = [number(statistics.median(values)) for values in rest]
    return [*start, spread(first), ratio(statistics.median(first), peer), *others]
