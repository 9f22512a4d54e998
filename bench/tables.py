"""What many tables cost when nothing is new, and how soon a followed row arrives."""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from deltalake import DeltaTable
from measure import Run, figures, measure, settle
from postgres import Server, temporary_postgres

TABLES = 200
ROWS = 1_000
PROBES = 20

MERGE = {
    "load": {"mode": "incremental_watermark", "watermark_column": "updated_at", "watermark_lookback": "15m"},
    "write": {"mode": "merge", "match_keys": ["id"]},
}


def name_of(number: int) -> str:
    return f"t{number:03}"


def create_tables(server: Server) -> None:
    for name in map(name_of, range(TABLES)):
        server.execute(f"""
            CREATE TABLE {name} (id int PRIMARY KEY, note text, updated_at timestamptz NOT NULL DEFAULT now());
            CREATE INDEX ON {name} (updated_at);
            INSERT INTO {name} SELECT n, md5(n::text), now() - n * interval '1 hour' FROM generate_series(1, {ROWS}) n;
            ANALYZE {name}""")


def write_set(server: Server, work: Path) -> Path:
    source = {"type": "odbc", "connection": server.odbc, "tables": "public.*"}
    (work / "set.json").write_text(json.dumps(MERGE | {"source": source, "target": {"path": "set/${table}"}}))
    return work / "set.json"


def write_files(server: Server, work: Path) -> Path:
    (work / "files").mkdir()
    for name in map(name_of, range(TABLES)):
        source = {"type": "odbc", "connection": server.odbc, "table": name}
        config = MERGE | {"source": source, "target": {"path": f"lake/{name}"}}
        (work / "files" / f"{name}.json").write_text(json.dumps(config))
    return work / "files"


def idle_pass(command: list[str]) -> Run:
    run = measure(command)
    reports = [json.loads(line) for line in run.stdout.splitlines()]
    if len(reports) != TABLES or any(report["committed"] for report in reports):
        sys.exit(f"{' '.join(command)} should have found nothing new in {TABLES} tables")
    return run


def idle_tables(binary: str, runs: int) -> dict[str, Any]:
    """A pass with nothing new over 200 tables: from one file, and from 200 files.

    BENCH_BASELINE names another build, such as the last release, to run the 200 files.
    """
    baseline = os.environ.get("BENCH_BASELINE", binary)
    with temporary_postgres() as server, tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        create_tables(server)
        files = [baseline, "run", str(write_files(server, work)), "--json"]
        commands = {
            f"{TABLES} tables in one file": [binary, "run", str(write_set(server, work)), "--json"],
            f"{TABLES} files": files,
            f"{TABLES} files, --jobs 4": [*files, "--jobs", "4"],
        }
        for command in commands.values():
            measure(command)
        settle(work)
        taken: dict[str, list[Run]] = {title: [] for title in commands}
        for _ in range(runs):
            for title, command in commands.items():
                taken[title].append(idle_pass(command))
        return {title: figures(passes) for title, passes in taken.items()}


@contextmanager
def following(command: list[str]) -> Iterator[subprocess.Popen[str]]:
    with subprocess.Popen([*command, "--follow", "--interval", "1s"], stdout=subprocess.PIPE, text=True) as process:
        try:
            yield process
        finally:
            process.terminate()


def usage(process: subprocess.Popen[str]) -> dict[str, float]:
    """The CPU time and the peak memory of a process that still runs."""
    folder = Path("/proc", str(process.pid))
    ticks = sum(map(int, (folder / "stat").read_text().rsplit(")", 1)[1].split()[11:13]))
    peak_kib = int((folder / "status").read_text().split("VmHWM:")[1].split()[0])
    return {"cpu_seconds": round(ticks / os.sysconf("SC_CLK_TCK"), 2), "peak_mib": round(peak_kib / 1024)}


def delay_of_a_row(server: Server, process: subprocess.Popen[str], table: Path, key: int) -> float:
    """The seconds from before a row's commit in the database to the report of its commit in the target."""
    assert process.stdout
    start = time.perf_counter()
    server.execute(f"INSERT INTO {table.name} (id) VALUES ({key})")
    report = process.stdout.readline()
    # A row that came just after its pass read the clock leaves it to the next pass to move the mark.
    while json.loads(report)["committed"] and not json.loads(report)["rows"]["loaded"]:
        report = process.stdout.readline()
    seconds = time.perf_counter() - start
    if key not in DeltaTable(table).to_pyarrow_table(columns=["id"])["id"].to_pylist():
        sys.exit(f"{table} lacks the new row, after the report {report}")
    return seconds


def followed_rows(binary: str, runs: int) -> dict[str, Any]:
    """How long a new row takes to reach its target under `--follow --interval 1s`."""
    results = {}
    chance = random.Random(1)
    with temporary_postgres() as server, tempfile.TemporaryDirectory() as folder:
        work = Path(folder)
        create_tables(server)
        command = [binary, "run", str(write_set(server, work)), "--json"]
        measure(command)
        settle(work)
        key = ROWS
        for count, selection in [(1, ["--select", name_of(0)]), (TABLES, [])]:
            with following(command + selection) as process:
                delays = []
                for _ in range(PROBES * runs):
                    # So that rows arrive at any point of the interval.
                    time.sleep(chance.random())
                    key += 1
                    delays.append(delay_of_a_row(server, process, work / "set" / name_of(chance.randrange(count)), key))
                for label, seconds in [("median", statistics.median(delays)), ("worst", max(delays))]:
                    results[f"{count} followed, {label} delay"] = {"seconds": round(seconds, 3)} | usage(process)
    return results


MEASUREMENTS = {"tables": idle_tables, "follow": followed_rows}
