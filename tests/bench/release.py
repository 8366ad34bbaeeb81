"""This binary against a released one, on the loads of the comparison with Nchan."""

import statistics

from compare import SCENARIOS, measure
from figures import number, ratio, say, spread, table
from servers import program

NAMES = ["teams", "crowd", "replay", "paced", "idle"]


def release(released: str, names: list[str], runs: int, seconds: int | None, extra: str) -> None:
    rows = []
    for name in names:
        scenario, figure = SCENARIOS[name], SCENARIOS[name].columns[0]
        theirs: list[float] = []
        ours: list[float] = []
        for run in range(runs):
            for gateway, values in [(released, theirs), (program("lobby"), ours)][:: -1 if run % 2 else 1]:
                values.append(figure.of(measure("lobby", scenario, seconds, extra, gateway=gateway)))
                say(f"{name}, {gateway}, run {run + 1}: {number(values[-1])}")
        medians = statistics.median(ours), statistics.median(theirs)
        rows.append([name, figure.title, spread(theirs), spread(ours), ratio(*medians)])
    table("Against the release", ["Scenario", "Figure", "Released", "This binary", "Ratio"], rows)
