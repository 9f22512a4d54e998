"""What it costs to know that a target is right, and to keep its history."""

import json
import os
import shutil
import sys
import tempfile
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


def checks_through(binary: str, source: dict[str, str], runs: int, rows: int) -> dict[str, list[Run]]:
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        load = highwater(binary, work / "load.json", {"source": source, "load": watermark("updated_at")}, work / "t")
        verify = [binary, "verify", *load[2:]]
        merging = {"source": source, "load": watermark("updated_at") | {"detect_deletes": True}}
        sweep = highwater(binary, work / "sweep.json", merging | {"write": {"mode": "merge"}}, work / "merged")
        measure(sweep).expect_new_rows(rows)

        taken: dict[str, list[Run]] = {"load": [], "verify": [], "sweep for deletes": []}
        for _ in range(runs):
            shutil.rmtree(work / "t", ignore_errors=True)
            taken["load"].append(measure(load))
            taken["load"][-1].expect_new_rows(rows)
            warm(work)
            taken["verify"].append(check_verdict(measure(verify), rows))
            taken["sweep for deletes"].append(measure(sweep))
        return taken


def checks_of(binary: str, runs: int, rows: int) -> dict[str, Any]:
    results = {}
    with temporary_postgres() as server:
        create_orders(server, rows)
        server.execute("alter table orders add primary key (id)")
        for plugin, connection in [("odbc", server.odbc), ("postgres", server.url)]:
            source = {"type": plugin, "connection": connection, "table": "orders"}
            for name, taken in checks_through(binary, source, runs, rows).items():
                results[f"{plugin}: {name}, {rows} rows"] = figures(taken)
        if rows == ORDERS and (peer := reladiff(server)):
            results[f"reladiff, {rows} rows"] = figures([measure(peer) for _ in range(runs)])
    return results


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
