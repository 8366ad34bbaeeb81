"""What logs cost on a shard of three replicas: asleep, waking, and aged."""

import json
import statistics
import time
from contextlib import ExitStack, closing
from pathlib import Path

from figures import number, ratio, say, spread, table, timed, verdict
from hosts import Member, Requests, event, joined
from servers import SIDES, BenchError, Stack, fresh_stack

SHIPPED = SIDES["replicas-fsync"]
FULL_LOG = 2000
AWAKE = 200
EVENTS_ASLEEP = 3
AGED_EVENTS = 10000
# A stream is due once it has dropped what it keeps, and 256 KiB more.
RENEWED_BY = 4400
MIB = 2**20


def write_export(path: Path, projects: range, events: int) -> None:
    an_hour_ago = (int(time.time()) - 3600) * 1000
    with path.open("w") as file:
        print(json.dumps({"lobby_export": {"format": 1}}), file=file)
        for project in (f"p{n}" for n in projects):
            print(json.dumps({"log": {"project": project, "epoch": "0123456789abcdef", "last": events}}), file=file)
            for seq in range(1, events + 1):
                print(
                    json.dumps({"event": {"seq": seq, "received": an_hour_ago, "event": event(project, seq)}}),
                    file=file,
                )
        counts = {"logs": len(projects), "events": len(projects) * events}
        print(json.dumps({"end": {"hosts": 0, "shares": 0, "revocations": 0} | counts}), file=file)


def count_logs(stack: Stack) -> tuple[int, int]:
    """Those awake, and those asleep."""
    shard = json.loads(stack.command("shards", "status", "--json", *stack.store_flags))["shards"][0]
    return shard["streams"], shard["sleeping"]


def rest(projects: int, seconds: int) -> None:
    awake = min(AWAKE, projects // 10)
    with fresh_stack() as stack:
        stack.start(SHIPPED)
        say(f"importing {projects:,} logs")
        write_export(stack.folder / "import.jsonl", range(projects), EVENTS_ASLEEP)
        with timed() as importing:
            stack.command("import", str(stack.folder / "import.jsonl"), *stack.store_flags)
        say(f"  took {importing.seconds:.0f} s; waking {awake}")
        for n in range(awake):
            with joined(stack, f"p{n}") as member:
                member.emit()
        with timed() as status:
            counted = count_logs(stack)
        if counted != (awake, projects - awake):
            raise BenchError(f"{counted[0]} logs are awake and {counted[1]} asleep")

        say(f"resting for {seconds} s, of which the last two thirds count")
        time.sleep(seconds / 3)
        roles = ("nats", "gateway")
        before = [stack.cpu_seconds(role) for role in roles]
        with timed() as resting:
            time.sleep(seconds * 2 / 3)
        nats, gateway = (
            (stack.cpu_seconds(role) - cpu) / resting.seconds for role, cpu in zip(roles, before, strict=True)
        )
        memory = stack.memory("nats") / 2**30
        rows = [
            ["NATS, all nodes, cores", number(nats), verdict(nats, 0.25)],
            ["NATS, all nodes, GiB", number(memory), verdict(memory, 1.5)],
            ["Gateway, cores", number(gateway), ""],
            ["Gateway, MiB", number(stack.memory("gateway") / MIB), ""],
            ["Disk of a node, MiB", number(stack.disk("*") / 3 / MIB), ""],
        ]
        table(f"{projects:,} logs at rest, {awake} of them awake", ["Figure", "Measured", "Target"], rows)

        with closing(Requests(stack.admin_url)) as console, timed() as listing:
            listed = json.loads(console.call(stack.secret, "GET", "/api/projects"))
        if listed["problems"] or listed["total"] != projects:
            raise BenchError(f"the console lists {listed['total']} projects: {listed['problems']}")
        say(f"status took {status.seconds:.2f} s, and the console's list {listing.seconds:.2f} s; exporting")
        export = stack.folder / "export.jsonl"
        with timed() as exporting:
            stack.command("export", str(export), *stack.store_flags)
        end = json.loads(export.read_bytes().rstrip().rpartition(b"\n")[2])["end"]
        if (end["logs"], end["events"]) != (projects, projects * EVENTS_ASLEEP + awake):
            raise BenchError(f"the export has {end}")
        header = ["Import, s", "Status, s", "The console's list, s", "Export, s"]
        table("Commands on them", header, [[number(it.seconds) for it in (importing, status, listing, exporting)]])


def first_event_ms(stack: Stack, project: str) -> float:
    with joined(stack, project) as member, timed() as took:
        member.emit()
    return took.seconds * 1000


def replay_ms(stack: Stack, project: str) -> float:
    with closing(Member(stack, project)) as member, timed() as took:
        replayed = member.hello(since=0)
    if replayed != FULL_LOG:
        raise BenchError(f"{project} replayed {replayed} events")
    return took.seconds * 1000


def wake(released: str, runs: int) -> None:
    def fill(stack: Stack, prefix: str) -> None:
        say(f"filling {runs} logs that are to be {prefix}")
        for n in range(runs):
            with joined(stack, f"{prefix}{n}") as member:
                member.emit(FULL_LOG)

    with fresh_stack() as stack, fresh_stack(released) as old:
        stack.start(SHIPPED)
        fill(stack, "asleep")
        stack.restart_gateway("--sleep-after", "1s")
        stack.wait_until("the logs' sleep", lambda: count_logs(stack) == (0, runs))
        stack.restart_gateway()
        fill(stack, "awake")
        # A new gateway has no event in memory.
        stack.restart_gateway()
        old.start(SHIPPED)
        replays = [(replay_ms(stack, f"asleep{n}"), replay_ms(stack, f"awake{n}")) for n in range(runs)]
        if count_logs(stack) != (runs, runs):
            raise BenchError("a replay woke a log")
        wakes = [(first_event_ms(stack, f"asleep{n}"), first_event_ms(old, f"new{n}")) for n in range(runs)]
        write_export(stack.folder / "import.jsonl", range(runs), FULL_LOG)
        stack.command("import", str(stack.folder / "import.jsonl"), *stack.store_flags)
        late_wakes = [(first_event_ms(stack, f"p{n}"), first_event_ms(old, f"p{n}")) for n in range(runs)]
    rows = []
    for title, pairs, target in (
        ("A wake after an hour, against the release's first event", late_wakes, 1.5),
        ("A wake while every event may still be resent, against the same", wakes, 1.5),
        ("A replay from sleep, against one from a stream", replays, 2),
    ):
        ours, base = zip(*pairs, strict=True)
        medians = statistics.median(ours), statistics.median(base)
        rows.append([title, spread(ours), spread(base), ratio(*medians), verdict(medians[0] / medians[1], target)])
    table(f"Logs of {FULL_LOG:,} events", ["Step", "Time, ms", "Against, ms", "Ratio", "Target"], rows)


def aged(projects: int) -> None:
    """Every log is at the same point of its life, so the peaks are the worst that a shard can meet."""
    batch = 50
    with fresh_stack() as stack, ExitStack() as sockets:
        stack.start(SIDES["replicas"])
        members = [sockets.enter_context(joined(stack, f"p{n}")) for n in range(projects)]

        def sample() -> list[float]:
            counted = sum(stack.jetstream(node)["storage"] for node in range(3))
            streams = stack.disk("jetstream/$G")
            return [counted, streams, stack.disk("*") - streams, stack.disk("*"), stack.heap(), stack.memory("nats")]

        def is_renewed() -> bool:
            streams = stack.jetstream(0, "streams=true")["account_details"][0]["stream_detail"]
            return all(it["state"]["last_seq"] < RENEWED_BY for it in streams if it["name"].startswith("lobby_log_"))

        stack.wait_until("the reserve", lambda: stack.jetstream(0)["storage"] >= 256 << 10)
        empty, samples, started = sample(), [], time.monotonic()
        for sent in range(batch, AGED_EVENTS + 1, batch):
            for member in members:
                member.send(batch)
            for member in members:
                member.await_echoes(batch)
            if sent % 200 == 0 and sent >= FULL_LOG:
                samples.append([(now - then) / 3 / projects / MIB for now, then in zip(sample(), empty, strict=True)])
                say(f"{sent:,} events, {time.monotonic() - started:.0f} s: {', '.join(map(number, samples[-1]))}")
                # Real hosts send a handful of events, not thousands, between two of a gateway's rounds.
                stack.wait_until("the renewal of streams", is_renewed)
    titles = [
        "Counted by max_file_store",
        "Streams on disk",
        "Raft logs on disk",
        "All on disk",
        "NATS's live heap",
        "NATS's memory",
    ]
    columns = zip(titles, zip(*samples, strict=True), strict=True)
    rows = [[title, number(statistics.mean(values)), number(max(values))] for title, values in columns]
    table(f"{projects} logs on their way to {AGED_EVENTS:,} events", ["MiB a log, on each node", "Mean", "Peak"], rows)
