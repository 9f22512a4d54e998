"""What becomes of the values in dicts and in Arrow data."""

import json
import math
import random
import uuid
from datetime import date, datetime, time, timedelta, timezone
from decimal import Decimal
from pathlib import Path

import duckdb
import highwater_etl as hw
import numpy
import pandas
import polars
import pyarrow
import pytest
from conftest import BY_ID, failure, ids, numbered, pipeline, rows, table, types

VALUES = [
    None,
    True,
    7,
    -(2**63),
    2**53 + 1,
    10**30,
    0.1,
    1.0,
    1e300,
    "",
    "007",
    "é\n",
    [],
    [1, 2.5],
    {"a": 1},
    {"b": "x"},
]


@pytest.mark.parametrize("seed", range(20))
def test_dicts_in_any_pages_load_as_the_same_json_file_does(seed):
    draw = random.Random(seed)
    # A column keeps to one value for a while, so that its type changes between pieces.
    stretches = [{name: draw.choice(VALUES) for name in draw.sample("abcd", 3)} for _ in range(3)]
    records = [{"id": number, **stretches[number // 150]} for number in range(450)]
    Path("orders.json").write_text(json.dumps(records, separators=(",", ":")))

    def pages(request):
        rest = records
        while rest:
            size = draw.randint(1, 120)
            yield rest[:size]
            rest = rest[size:]

    pipeline(pages).run()
    pipeline(None, path="expected", source={"type": "jsonfile", "path": "orders.json"}).run()

    assert types() == types("expected")
    assert rows() == rows("expected")


def test_times_and_decimals_keep_their_types_from_run_to_run():
    def record(number):
        return {
            "id": number,
            "at": datetime(2026, 3, 1, 13, 0, 0, number, timezone(timedelta(hours=1))),
            "local": datetime(9999, 12, 31, number),
            "day": date(2026, 3, number),
            "price": Decimal("1.50") if number == 1 else Decimal("12345678901234567890.25"),
        }

    for number in (1, 2):
        pipeline(lambda request, number=number: record(number), load=BY_ID).run()

    assert rows() == [record(1), record(2)]
    assert list(types().values())[1:] == ["timestamp[us, tz=UTC]", "timestamp[us]", "date32[day]", "decimal128(38, 2)"]


@pytest.mark.parametrize("position", [0, 150, 299])
def test_times_among_other_values_stay_text(position):
    records = [{"id": number, "at": date(2026, 3, 1)} for number in range(300)]
    records[position]["at"] = "soon"

    pipeline(lambda request: iter(records)).run()

    assert [row["at"] for row in rows()] == [str(record["at"]) for record in records]


def test_other_common_values_become_text_or_numbers():
    record = {"id": numpy.int64(1), "key": uuid.UUID(int=1), "at": time(9, 30), "nan": math.nan, "gap": pandas.NaT}

    pipeline(lambda request: [record, {"id": 2, "gap": date(2026, 3, 1), "nan": math.inf}]).run()

    first, second = rows()
    assert math.isnan(first.pop("nan"))
    assert first == {"id": 1, "key": str(uuid.UUID(int=1)), "at": "09:30:00", "gap": None}
    assert (second["nan"], second["gap"]) == (math.inf, date(2026, 3, 1))


def test_a_dict_may_be_reused_once_it_is_yielded():
    def orders(request):
        row = {}
        for row["id"] in range(3):
            yield row

    pipeline(orders).run()

    assert ids() == [0, 1, 2]


def test_a_value_that_outgrows_its_column_fails_by_row_or_widens_it():
    pipeline(lambda request: [{"id": 1, "amount": 10}], load=BY_ID).run()

    def later(request):
        yield [{"id": number, "amount": 10} for number in range(2, 202)]
        yield [{"id": 202, "amount": 10.5}]

    assert "later(), row 201: column `amount` holds 10.5" in failure(pipeline(later, load=BY_ID).run).message
    pipeline(later, load=BY_ID, write={"on_type_change": "widen"}).run()
    assert [row["amount"] for row in rows()] == [10] * 201 + [10.5]


def test_declared_columns_parse_text_and_bad_rows_can_be_quarantined():
    records = [{"id": 1, "amount": "9.50"}, {"id": 2, "amount": "free"}]
    source = {"columns": {"amount": "decimal(5,2)"}}

    error = failure(pipeline(lambda request: records, source=source).run)
    lenient = pipeline(lambda request: records, source={**source, "on_malformed": "skip"}, quarantine={"path": "bad"})

    assert "<lambda>(), row 2" in error.message
    assert lenient.run().rows.malformed == table("bad").num_rows == 1
    assert rows() == [{"id": 1, "amount": Decimal("9.50")}]


COUNT = 40_000
COLUMNS = {
    "id": list(range(COUNT)),
    "name": [None if number % 7 == 0 else f"a name that is long enough, {number}" for number in range(COUNT)],
    "tags": [[f"a tag that is long enough, {number}"] * (number % 3) for number in range(COUNT)],
    "kind": [f"kind {number % 5}" for number in range(COUNT)],
}


def from_duckdb():
    data = pyarrow.table(COLUMNS)
    return duckdb.connect().from_arrow(data)


FRAMES = {
    "table": lambda: pyarrow.table(COLUMNS),
    "batch": lambda: pyarrow.record_batch(COLUMNS),
    "reader": lambda: pyarrow.table(COLUMNS).to_reader(1000),
    "slices": lambda: iter([pyarrow.table(COLUMNS)[:3], pyarrow.table(COLUMNS)[3:]]),
    "polars": lambda: polars.DataFrame(COLUMNS).cast({"kind": polars.Categorical}),
    "pandas": lambda: pandas.DataFrame(COLUMNS).astype({"kind": "category"}),
    "duckdb": from_duckdb,
}


@pytest.mark.parametrize("library", FRAMES)
def test_arrow_data_of_each_library_loads_whole(library):
    pipeline(lambda request: FRAMES[library]()).run()

    assert table().sort_by("id").to_pydict() == COLUMNS


def test_a_pandas_index_is_loaded_only_if_it_has_a_name():
    frame = pandas.DataFrame({"id": [1, 2, 3], "amount": [5, 0, 7]})

    pipeline(lambda request: frame[frame.amount > 0].sample(frac=1), path="filtered").run()
    pipeline(lambda request: frame[["amount"]].rename_axis("id"), path="named").run()

    assert rows("filtered") == [{"id": 1, "amount": 5}, {"id": 3, "amount": 7}]
    assert ids("named") == [0, 1, 2]


def test_unsigned_and_untyped_columns_lose_nothing():
    frame = polars.DataFrame({"id": [1], "big": polars.Series([2**64 - 1], dtype=polars.UInt64), "nothing": [None]})
    frame = frame.with_columns(empty=polars.lit([]))

    pipeline(lambda request: frame).run()

    assert rows() == [{"id": 1, "big": Decimal(2**64 - 1)}]


@pytest.mark.parametrize("size", [1000, 20_000])
def test_a_buffer_may_be_reused_once_its_batch_is_yielded(size):
    def orders(request):
        buffer = numpy.zeros(size, dtype="int64")
        for page in range(3):
            buffer[:] = numpy.arange(page * size, page * size + size)
            nested = pyarrow.StructArray.from_arrays([pyarrow.array(buffer)], ["n"])
            yield pyarrow.table({"id": buffer, "nested": nested, "note": ["some text"] * size})

    pipeline(orders).run()

    assert rows() == [{"id": n, "nested": {"n": n}, "note": "some text"} for n in range(3 * size)]


def test_text_that_is_overwritten_after_its_batch_was_yielded_fails_the_run():
    def orders(request):
        text, offsets = bytearray(b"a" * 1_000_000), numpy.arange(0, 1_000_001, 1000, dtype="int32")
        notes = pyarrow.StringArray.from_buffers(1000, pyarrow.py_buffer(offsets), pyarrow.py_buffer(text))
        yield pyarrow.table({"note": notes})
        text[-1:] = b"b"

    with pytest.raises(hw.Error, match="overwritten after it was yielded"):
        pipeline(orders).run()


@pytest.mark.parametrize("memory", ["1GiB", "16MiB"])
def test_large_batches_of_text_are_the_same_from_memory_and_from_disk(memory):
    notes = [None if n % 7 == 0 else f"note {n} " * 9 for n in range(90_000)]
    columns = {"id": range(len(notes)), "note": pyarrow.array(notes, "large_string"), "in": [{"s": s} for s in notes]}
    table = pyarrow.table(columns).slice(3)

    pipeline(lambda request: table, runtime={"memory": memory}).run()

    assert rows() == table.to_pylist()


def test_dicts_and_arrow_data_may_take_turns():
    def orders(request):
        yield numbered(1, 2)
        yield pyarrow.table({"id": pyarrow.array([3], "int32"), "note": ["new"]})
        yield pyarrow.table({"id": pyarrow.array([], "int32")})
        yield numbered(4, 4)
        yield hw.Cursor(4)

    pipeline(orders, load={"mode": "incremental_cursor"}).run()

    assert [(row["id"], row["note"]) for row in rows()] == [(1, None), (2, None), (3, "new"), (4, None)]


def test_a_type_does_not_depend_on_the_page_or_the_letter_case_that_shows_it():
    def orders(request):
        yield [{"id": number, "price": 1, "day": pandas.NA} for number in range(100)]
        yield [{"id": 100, "price": Decimal("1.50"), "Day": date(2026, 3, 1)}, {"id": 101, "day": date(2026, 3, 2)}]

    assert pipeline(orders).run().warnings == []
    assert types() == {"id": "int64", "price": "decimal128(38, 2)", "day": "date32[day]"}


def test_times_with_and_without_a_zone_stay_text_with_a_warning():
    noon = datetime(2026, 3, 1, 12)

    report = pipeline(lambda request: [{"id": 1, "at": noon}, {"id": 2, "at": noon.replace(tzinfo=timezone.utc)}]).run()

    assert [row["at"] for row in rows()] == ["2026-03-01T12:00:00", "2026-03-01T12:00:00+00:00"]
    assert "`at` has dates or times among values of another kind" in report.warnings[0]
