"""What it costs to know that a target is right, and to keep its history."""

import json
import os
import shutil
import sys
import tempfile
from collections import defaultdict
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import data
from measure import Run, figures, highwater, measure, settle, warm
from postgres import Server, temporary_postgres
from workloads import CHUNK, cdc_job, create_orders, watermark

ORDERS = 8 * CHUNK
CHANGES = 200_000
HISTORY_RUNS = 20


def check_verdict(run: Run, rows: int) -> Run:
    if json.loads(run.stdout)["rows"]["equal"] != rows:
        sys.exit(f"verify should have found {rows} equal rows, but reports {run.stdout}")
    return run


def reladiff(server: Server) -> list[str] | None:
    """The command that compares the orders with a copy of them, if `BENCH_RELADIFF` names the program."""
    program = os.environ.get("BENCH_RELADIFF")
    if program is None:
        return None
    server.execute("create table copy (like orders including all); insert into copy table orders; analyze copy")
    url = server.url
    # With one address it would join the tables inside the database, which it cannot do for a copy elsewhere.
    return [program, url, "orders", url, "copy", "--algorithm", "hashdiff", "-k", "id", "-c", "%", "--threads", "2"]


@dataclass
class Checks:
    """The commands that load, verify and sweep the orders through one source."""

    work: Path
    load: list[str]
    sweep: list[str]

    @staticmethod
    def prepare(binary: str, work: Path, source: dict[str, str], rows: int) -> "Checks":
        work.mkdir()
        load = highwater(binary, work / "load.json", {"source": source, "load": watermark("updated_at")}, work / "t")
        merging = {"source": source, "load": watermark("updated_at") | {"detect_deletes": True}}
        sweep = highwater(binary, work / "sweep.json", merging | {"write": {"mode": "merge"}}, work / "merged")
        measure(sweep).expect_new_rows(rows)
        return Checks(work, load, sweep)

    def take_turn(self, rows: int) -> dict[str, Run]:
        shutil.rmtree(self.work / "t", ignore_errors=True)
        load = measure(self.load)
        load.expect_new_rows(rows)
        warm(self.work)
        verify = check_verdict(measure([self.load[0], "verify", *self.load[2:]]), rows)
        return {"load": load, "verify": verify, "sweep for deletes": measure(self.sweep)}


def checks_of(binary: str, runs: int, rows: int) -> dict[str, Any]:
    taken: dict[str, list[Run]] = defaultdict(list)
    with tempfile.TemporaryDirectory() as folder, temporary_postgres() as server:
        create_orders(server, rows)
        server.execute("alter table orders add primary key (id)")
        sources = {}
        for plugin, connection in [("odbc", server.odbc), ("postgres", server.url)]:
            source = {"type": plugin, "connection": connection, "table": "orders"}
            sources[plugin] = Checks.prepare(binary, Path(folder, plugin), source, rows)
        peer = reladiff(server) if rows == ORDERS else None
        # Else the server would do both by itself, during somebody's turn.
        server.execute("vacuum")
        server.execute("checkpoint")
        for _ in range(runs):
            for plugin, checks in sources.items():
                for name, run in checks.take_turn(rows).items():
                    taken[f"{plugin}: {name}"].append(run)
            if peer:
                taken["reladiff"].append(measure(peer))
    return {f"{name}, {rows} rows": figures(each) for name, each in taken.items()}


def verifying(binary: str, runs: int) -> dict[str, Any]:
    """Loading the `odbc` table with a primary key, verifying it, and only looking for deletes, through both sources."""
    return checks_of(binary, runs, ORDERS)


def verifying_ten_times(binary: str, _runs: int) -> dict[str, Any]:
    """The same with ten times the rows, once."""
    return checks_of(binary, 1, 10 * ORDERS)


def from_a_copy(command: list[str], table: Path, runs: int) -> dict[str, float]:
    """Times `command` on `table` as it is now, each time afresh. The last run's result stays."""
    before = table.with_suffix(".before")
    table.rename(before)
    taken = []
    for _ in range(runs):
        shutil.rmtree(table, ignore_errors=True)
        shutil.copytree(before, table)
        settle(table)
        warm(table)
        taken.append(measure(command))
        taken[-1].expect_new_rows(CHANGES)
    shutil.rmtree(before)
    return figures(taken)


def keeping_history(binary: str, runs: int) -> dict[str, Any]:
    """The `cdc` workload as a merge and as a history, and again once as many rows are closed as are open."""
    results = {}
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        (work / "input").mkdir()
        with cdc_job(work / "input", 1) as job:
            commands = {}
            for mode in ["merge", "history"]:
                config = job.config | {"write": job.config["write"] | {"mode": mode}}
                commands[mode] = highwater(binary, work / f"{mode}.json", config, work / mode)
                measure(commands[mode])
            for turn in range(HISTORY_RUNS + 1):
                data.sales_changes(16 * CHUNK, CHANGES, turn).write_delta(work / "input", mode="append")
                for mode, command in commands.items():
                    if turn in (0, HISTORY_RUNS):
                        results[f"{mode} after {turn} such runs"] = from_a_copy(command, work / mode, runs)
                    else:
                        measure(command)
    return results


MEASUREMENTS = {"verify": verifying, "verify_scale": verifying_ten_times, "history": keeping_history}
