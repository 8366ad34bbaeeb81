"""For how long a project's hosts wait while its full log moves to another shard."""

import json

from figures import say, spread, table
from servers import BenchError, Report, fresh_stack

FULL_LOG = 2000


def move_once(fsync: bool) -> Report:
    with fresh_stack() as stack:
        config = stack.start_shards("here", "there", fsync=fsync)
        shards = config.read_text()

        def pin_to(region: str) -> None:
            draft = config.with_suffix(".draft")
            draft.write_text(f'{shards}[[pin]]\nprefix = "load:"\nregion = "{region}"\n')
            draft.replace(config)

        def awake_logs() -> list[int]:
            status = json.loads(stack.command("shards", "status", "--json", *stack.store_flags))
            return [shard["streams"] for shard in status["shards"]]

        def move() -> None:
            before = awake_logs()
            pin_to("there")
            stack.command("shards", "apply", *stack.store_flags)
            if (before, after := awake_logs()) != ([1, 0], [0, 1]):
                raise BenchError(f"the log did not move: the shards had {before} logs, and have {after}")

        pin_to("here")
        stack.start_gateway("--config", str(config))
        report = stack.load(f"paced --projects 1 --hosts 10 --rate 100 --backlog {FULL_LOG} --duration 2m", move)
        if report["resyncs"] or report["reconnects"]:
            raise BenchError("the move made hosts resync or reconnect")
        return report


def move(runs: int) -> None:
    rows = []
    for title, fsync in (("Default", False), ("Always", True)):
        say(f"moving a log, fsync: {title.lower()}")
        rows.append([title, spread([move_once(fsync)["latency_ms"]["max"] for _ in range(runs)])])
    table("A full log moves while hosts write", ["fsync", "Longest wait of an event, ms"], rows)
