"""One workload, with highwater and its peers taking turns on the same input."""

import importlib.util
import shutil
import sys
import tempfile
from pathlib import Path
from typing import Any

import duckdb
from deltalake import DeltaTable
from measure import Run, figures, highwater, measure, settle, size, warm
from workloads import JOBS, Job

PEERS = Path(__file__).with_name("peers.py")


def summarise(folder: Path, query: str) -> tuple[Any, ...]:
    table = DeltaTable(next(folder.rglob("_delta_log")).parent)
    with duckdb.connect() as database:
        database.execute("set enable_progress_bar = false")
        return database.register("t", table.to_pyarrow_dataset()).execute(query).fetchall()[0]


def table_mib(folder: Path) -> float:
    return round(size(folder, "*.parquet") / 2**20, 1)


def take_turns(job: Job, commands: dict[str, list[str]], runs: int, work: Path) -> dict[str, list[Run]]:
    for name, command in commands.items():
        (work / name).mkdir()
        if job.advance:
            measure(command)
        (work / name).rename(work / f"{name}.before")
    if job.advance:
        job.advance()

    taken: dict[str, list[Run]] = {name: [] for name in commands}
    for _ in range(runs):
        for name, command in commands.items():
            shutil.rmtree(work / name, ignore_errors=True)
            shutil.copytree(work / f"{name}.before", work / name)
            settle(work)
            warm(work / "input")
            warm(work / name)
            taken[name].append(measure(command))
    return taken


def compare(workload: str, binary: str, peers: list[str] | None, scale: int, runs: int) -> dict[str, dict[str, float]]:
    """The figures of each contender. `peers` picks some of the workload's; dlt takes part only if it is installed."""
    with tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        (work / "input").mkdir()
        with JOBS[workload](work / "input", scale) as job:
            commands = {"highwater": highwater(binary, work / "bench.json", job.config, work / "highwater" / "table")}
            for peer in job.peers:
                if (peers is None or peer in peers) and (peer != "dlt" or importlib.util.find_spec("dlt")):
                    commands[peer] = [
                        sys.executable,
                        str(PEERS),
                        workload,
                        peer,
                        job.source,
                        str(work / peer / "table"),
                    ]
            taken = take_turns(job, commands, runs, work)

        for run in taken["highwater"]:
            run.expect_new_rows(job.rows)
        summaries = {name: summarise(work / name, job.summary) for name in commands}
        if len(set(summaries.values())) != 1:
            sys.exit(f"the contenders wrote different tables: {summaries}")
        return {name: figures(taken[name]) | {"table_mib": table_mib(work / name)} for name in commands}
