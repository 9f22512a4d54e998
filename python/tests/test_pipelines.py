"""The methods of a pipeline and of a set, with built-in sources."""

import json
import pickle
import shutil
from datetime import timedelta
from pathlib import Path

import highwater_etl as hw
import polars
import pyarrow
import pytest
from conftest import BY_ID, MERGE_BY_ID, failure, ids, rows, run_python
from deltalake import DeltaTable, write_deltalake

FILE = """
source: {type: jsonfile, path: landing}
load: {mode: incremental_watermark, watermark_column: id}
target: {path: lake}
profiles:
  test: {target: {path: test-lake}}
"""


def land(name, records):
    Path("landing").mkdir(exist_ok=True)
    Path("landing", name).write_text("\n".join(map(json.dumps, records)))


@pytest.fixture
def orders():
    Path("orders.yaml").write_text(FILE)
    land("1.jsonl", [{"id": 1, "note": "<b>"}, {"id": 2, "note": None}])
    return hw.Pipeline.from_file("orders.yaml")


def test_a_file_loads_what_is_new_and_keeps_its_mark(orders):
    first = orders.run()
    land("2.jsonl", [{"id": 3}])
    second, third = orders.run(), orders.run()

    assert [report.rows.loaded for report in (first, second, third)] == [2, 1, 0]
    assert (second.watermark.prior, second.watermark.new, third.committed) == ("2", "3", False)
    assert ids() == [1, 2, 3]
    assert orders.state().watermark == "3"
    assert [state.watermark for state in orders.state_history()] == ["3", "2"]
    assert orders.status(max_age=timedelta(hours=1)).status == "ok"
    assert orders.maintain().files_compacted == 2


def test_a_report_has_the_fields_of_the_command(orders):
    printed = json.loads(run_python("-m", "highwater_etl", "run", "orders.yaml", "--json", "--dry-run").stdout)

    report = orders.run(dry_run=True)

    assert report.to_dict().keys() == printed.keys()
    assert vars(report.rows) == printed["rows"]
    assert vars(report.target) == printed["target"]
    assert all(hasattr(report, field) for field in printed)
    assert pickle.loads(pickle.dumps(report)) == report
    assert not Path("lake").exists()


def test_a_profile_and_overrides_lie_over_the_file(orders):
    overrides = {"transform.where": "id > 1", "transform.select": ["id"]}

    hw.Pipeline.from_file("orders.yaml", profile="test", overrides=overrides).run()

    assert rows("test-lake") == [{"id": 2}]


def test_a_dict_keeps_the_order_of_its_keys(orders):
    derive = {"z": "id * 2", "a": "z + 1"}
    settings = {"name": "orders", "source": {"type": "jsonfile", "path": Path("landing")}, "target": {"path": "lake"}}

    hw.Pipeline({**settings, "transform": {"derive": derive}}).run()

    assert list(rows()[1].items()) == [("id", 2), ("note", None), ("z", 4), ("a", 5)]


def test_a_backfill_and_a_set_mark_take_values(orders):
    orders.set_state(1)
    assert orders.run().rows.loaded == 1

    assert orders.run(start=1, end=2).rows.loaded == 1
    assert ids() == [1, 2]
    assert orders.reset_state().watermark is None


def test_verify_finds_and_repairs_a_missing_row(orders):
    source = {"type": "jsonfile", "path": "landing"}
    merge = hw.Pipeline(
        {"name": "a", "source": source, "load": BY_ID, "write": MERGE_BY_ID, "target": {"path": "lake"}}
    )
    merge.run()
    DeltaTable("lake").delete("id = 1")

    found = merge.verify()

    assert (found.status, found.rows.missing, found.samples[0].key) == ("different", 1, {"id": 1})
    assert "missing: {'id': 1}" in repr(found)
    assert merge.verify(repair=True).status == "repaired"
    assert ids() == [1, 2]


def test_a_repair_can_be_stopped_from_deleting_what_a_queue_has_let_go_of():
    queue = [1, 2]

    def messages(request):
        for number in queue:
            yield {"id": number}
            yield hw.Cursor(number)

    settings = {"name": "a", "load": {"mode": "incremental_cursor"}, "write": MERGE_BY_ID, "target": {"path": "lake"}}
    merge = hw.Pipeline(settings | {"on_warning": {"repair_may_undo": "fail"}}, source=messages)
    merge.run()
    queue[:] = [3]

    assert "as a queue does" in failure(lambda: merge.verify(repair=True)).message
    assert ids() == [1, 2]


def test_a_preview_is_arrow_data_that_can_be_read_again(orders):
    preview = orders.preview()

    expected = [{"id": 1, "note": "<b>"}, {"id": 2, "note": None}]
    assert pyarrow.table(preview).to_pylist() == polars.DataFrame(preview).to_dicts() == expected
    assert (len(preview), preview.columns) == (2, {"id": "bigint", "note": "string"})
    assert (len(orders.check()), orders.check().target_exists) == (0, False)
    assert not Path("lake").exists()


def test_results_show_as_tables_in_which_values_stay_text(orders):
    preview, report = orders.preview(), orders.run()

    assert repr(preview).splitlines()[1:] == ["id (bigint)  note (string)", "1            <b>", "2            NULL"]
    assert "<td>&lt;b&gt;</td>" in preview._repr_html_()
    assert "<td>loaded</td><td>2</td>" in report._repr_html_()
    assert repr(report).splitlines()[:2] == ["orders", "status     succeeded"]


@pytest.mark.parametrize(
    ("make", "words"),
    [
        (lambda: hw.Pipeline.from_file("absent.yaml"), "absent.yaml"),
        (lambda: hw.Pipeline("orders.yaml"), "call `from_file`"),
        (lambda: hw.Pipeline({"name": "a", "taget": {}}), "did you mean `target`"),
        (lambda: hw.Pipeline({"name": "a", "target": {"path": {1}}}), "one is of type set"),
        (lambda: hw.Pipeline({"target": {"path": "lake"}}, source=print), "`name`"),
        (lambda: hw.Pipeline({"name": "a", "target": {"path": "lake"}}, source=[{"id": 1}]), "must be a function"),
        (lambda: hw.Pipeline({"name": "a", "target": {"path": "lake"}}, source=lambda: None), "must take one argument"),
        (lambda: hw.Pipeline({"name": "a", "source": {"type": "python"}, "target": {"path": "l"}}), "its function"),
    ],
)
def test_wrong_settings_are_refused_when_the_pipeline_is_made(make, words):
    error = failure(make)

    assert error.kind == "config"
    assert words in str(error)


def test_an_error_has_its_kind_hint_and_report_even_in_another_process(orders):
    Path("landing/2.jsonl").write_text("{broken\n{}\n")

    error = pickle.loads(pickle.dumps(failure(orders.run)))

    assert (error.kind, error.report.status, error.report.committed) == ("data", "failed", False)
    assert "2.jsonl, line 1" in error.message
    assert "on_malformed" in error.hint


@pytest.fixture
def shop():
    for name in ("customers", "orders"):
        write_deltalake(f"shop/{name}", pyarrow.table({"id": [1, 2]}))
    source = {"type": "delta", "path": "shop", "tables": ["*"]}
    return {"name": "shop", "source": source, "target": {"path": "lake/${table}"}}


def test_a_set_runs_and_verifies_each_table(shop):
    tables = hw.PipelineSet(shop, jobs=1)

    reports = tables.run()

    assert {report.pipeline: report.rows.loaded for report in reports} == {"shop.customers": 2, "shop.orders": 2}
    assert repr(reports).splitlines()[1].split()[:4] == ["pipeline", "status", "read", "loaded"]
    assert ids("lake/orders") == [1, 2]
    assert [report.status for report in tables.verify()] == ["equal", "equal"]
    assert [report.status for report in tables.status()] == ["ok", "ok"]
    assert [report.files_compacted for report in tables.maintain()] == [0, 0]
    assert [len(one.preview()) for one in hw.PipelineSet(shop, select="orders").pipelines()] == [2]


def test_a_table_that_fails_stops_no_other_and_fails_the_call(shop):
    Path("shop.json").write_text(json.dumps(shop))
    for file in Path("shop/customers").glob("*.parquet"):
        file.write_text("damaged")

    error = failure(hw.PipelineSet.from_file("shop.json").run)

    assert error.message.startswith("1 of 2 pipelines failed\nshop.customers: ")
    assert sorted(report.status for report in error.report) == ["failed", "succeeded"]
    assert ids("lake/orders") == [1, 2]


def test_the_command_has_its_own_exit_statuses_and_name(orders):
    assert run_python("-m", "highwater_etl", "run", "orders.yaml").returncode == 0
    assert ids() == [1, 2]
    shutil.rmtree("lake")
    assert run_python("-m", "highwater_etl", "status", "orders.yaml").returncode == 4
    assert run_python("-m", "highwater_etl", "run", "absent.yaml").returncode == 2
    assert run_python("-m", "highwater_etl", "--version").stdout == f"highwater {hw.__version__}\n"
    assert "_highwater()" in run_python("-m", "highwater_etl", "completions", "bash").stdout
