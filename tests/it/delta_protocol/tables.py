"""Builds Delta tables action by action, as Spark and Databricks write them. Each script of these tests starts with it."""

import datetime as dt
import json
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

TIMESTAMP = pa.timestamp("us", "UTC")


def utc(*parts):
    return dt.datetime(*parts, tzinfo=dt.UTC)


def log_file(table, version, ending="json"):
    folder = Path(table) / "_delta_log"
    folder.mkdir(parents=True, exist_ok=True)
    return folder / f"{version:020}.{ending}"


def commit(table, version, *actions):
    log_file(table, version).write_text("".join(json.dumps(action) + "\n" for action in actions))


def head(columns, *, partitions=(), properties=None, features=None, notes=None):
    """The protocol and metadata of a new table. `notes` holds the metadata of some columns."""
    notes = notes or {}
    fields = [
        {"name": name, "type": kind, "nullable": True, "metadata": notes.get(name, {})}
        for name, kind in columns.items()
    ]
    metadata = {
        "id": "00000000-0000-0000-0000-000000000001",
        "format": {"provider": "parquet", "options": {}},
        "schemaString": json.dumps({"type": "struct", "fields": fields}),
        "partitionColumns": list(partitions),
        "configuration": properties or {},
    }
    protocol = {"minReaderVersion": 1, "minWriterVersion": 2}
    if features:
        protocol |= {"minWriterVersion": 7, "writerFeatures": features}
    return {"protocol": protocol}, {"metaData": metadata}


def add(table, name, rows, *, int96=False, **fields):
    """Writes a data file, and gives its `add` with `fields`."""
    path = Path(table) / name
    path.parent.mkdir(parents=True, exist_ok=True)
    pq.write_table(rows, path, use_deprecated_int96_timestamps=int96)
    action = {"path": name, "partitionValues": {}, "size": path.stat().st_size, "modificationTime": 1}
    return {"add": action | {"dataChange": True} | fields}


def domain(name, configuration):
    return {"domainMetadata": {"domain": name, "configuration": json.dumps(configuration), "removed": False}}


def checkpoint_of(table, version, action):
    """The actions of one kind in a checkpoint."""
    return pq.read_table(log_file(table, version, "checkpoint.parquet"))[action].drop_null().to_pylist()


def int96_checkpoint(table, version, start, files):
    """A checkpoint whose statistics of `id` and `at` are only a struct, with INT96 for its timestamps."""
    text_map = pa.map_(pa.string(), pa.string())
    bounds = pa.struct({"id": pa.int64(), "at": TIMESTAMP})
    counts = pa.struct({"id": pa.int64(), "at": pa.int64()})
    stats = pa.struct({"numRecords": pa.int64(), "minValues": bounds, "maxValues": bounds, "nullCount": counts})
    file = {"path": pa.string(), "partitionValues": text_map, "size": pa.int64(), "modificationTime": pa.int64()}
    metadata = {
        "id": pa.string(),
        "format": pa.struct({"provider": pa.string(), "options": text_map}),
        "schemaString": pa.string(),
        "partitionColumns": pa.list_(pa.string()),
        "configuration": text_map,
    }
    schema = {
        "protocol": pa.struct({"minReaderVersion": pa.int32(), "minWriterVersion": pa.int32()}),
        "metaData": pa.struct(metadata),
        "add": pa.struct(file | {"dataChange": pa.bool_(), "stats_parsed": stats}),
    }
    lines = list(start)
    for action in files:
        values = pq.read_table(Path(table) / action["add"]["path"]).to_pydict()
        parsed = {
            "numRecords": len(values["id"]),
            "minValues": {name: min(column) for name, column in values.items()},
            "maxValues": {name: max(column) for name, column in values.items()},
            "nullCount": {"id": 0, "at": 0},
        }
        lines.append({"add": action["add"] | {"stats_parsed": parsed}})
    actions = pa.Table.from_pylist(lines, pa.schema(schema))
    path = log_file(table, version, "checkpoint.parquet")
    pq.write_table(actions, path, use_deprecated_int96_timestamps=True, store_schema=False)
