import io
from datetime import UTC, date, datetime
from decimal import Decimal

import openpyxl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from loading import events, refusal, subscriptions

from churn_pipeline.sources import workbook

DAY = datetime(2024, 2, 14)
TABLE = [["Customer", "Time", "Amount"], [17850, DAY, 1.234], ["007", date(2024, 2, 14), "$5"]]


def parquet(**columns):
    file = io.BytesIO()
    pq.write_table(pa.table(columns), file)
    return file.getvalue()


def xlsx(**sheets):
    book, file = openpyxl.Workbook(), io.BytesIO()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(file)
    return file.getvalue()


def test_typed_parquet_is_read_in_place(tmp_path):
    content = parquet(
        customer=[7, None, 2**60 + 1],
        time=[datetime(2024, 2, 14, 5, tzinfo=UTC)] * 3,
        single=pa.array([9.99, 1, float("nan")], pa.float32()),
        exact=[Decimal("1.25")] * 3,
        plan=["pro", "pro", None],
        file_row_number=[9, 8, 7],
    )
    loaded = events(tmp_path, content, path="a[1].parquet", timezone="America/New_York")
    assert loaded.values == {
        "_customer": ["7", str(2**60 + 1)],
        "_row": [1, 3],
        "_time": [DAY, DAY],
        "exact": [1.25, 1.25],
        "file_row_number": ["9", "7"],
        "plan": ["pro", None],
        "single": [9.99, None],
    }
    assert [file.name for file in tmp_path.rglob("*.parquet")] == ["a[1].parquet"]


def test_parquet_that_needs_cleaning(tmp_path):
    content = parquet(customer=[17850.0, float("nan")], time=[1707868800] * 2, amount=["1,5", ""], plan=[" a", "b"])
    loaded = events(tmp_path, content, path="a.parquet")
    assert loaded.values == {"_customer": ["17850"], "_row": [1], "_time": [DAY], "amount": [1.5], "plan": ["a"]}


def test_the_stored_type_of_an_empty_column_does_not_count(tmp_path):
    files = {
        "1.parquet": parquet(customer=["A"] * 9, time=[DAY] * 9, plan=pa.nulls(9, pa.float64()), paid=[None] * 9),
        "2.parquet": parquet(customer=["B"], time=[DAY], plan=["pro"], paid=[True]),
    }
    loaded = events(tmp_path, files, path="*.parquet")
    assert (loaded["plan"][-2:], loaded["paid"][-2:]) == ([None, "pro"], [None, True])


def test_an_untidy_id_deep_in_a_parquet_file_is_cleaned(tmp_path):
    content = parquet(customer=["cus_1"] * 5000 + ["cus_1 "], time=[DAY] * 5001)
    assert set(events(tmp_path, content, path="a.parquet")["_customer"]) == {"cus_1"}


@pytest.mark.parametrize(
    ("path", "content", "words"),
    [
        ("a.parquet", parquet(customer=[2.0**60], time=[DAY]), "rounded"),
        ("a.xlsx", xlsx(orders=[TABLE[0], [1.03293e19, DAY, 1]]), "rounded"),
        ("a.parquet", b"customer,time\n", "a.parquet cannot be read"),
        ("a.xlsx", b"customer,time\n", "a.xlsx is not a readable workbook"),
        ("a.xls", b"anything", "Save the table as xlsx or CSV"),
        ("a.jsonl", '{"customer": "A"}\n{"customer": \n', "a.jsonl, line 2"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_refusals(tmp_path, path, content, words):
    assert words in refusal(events, tmp_path, content, path=path)


def test_the_table_is_found_in_a_workbook(tmp_path):
    content = xlsx(cover=[["Our orders"]], orders=[["Orders 2024"], [], *TABLE, ["Total", None, 6.234]])
    loaded = events(tmp_path, content, path="a.xlsx")
    assert loaded.values == {"_customer": ["17850", "007"], "_row": [1, 2], "_time": [DAY] * 2, "amount": [1.234, 5]}


def test_sheets_that_both_fit_need_the_key(tmp_path):
    content = xlsx(north=TABLE, south=TABLE[:2])
    assert "north, south" in refusal(events, tmp_path, content, path="a.xlsx")
    assert events(tmp_path, content, path="a.xlsx", sheet="South")["_customer"] == ["17850"]


def test_a_workbooks_own_numbers_are_never_taken_for_thousands(tmp_path):
    content = xlsx(orders=[["customer", "time", "own", "typed"], ["A", DAY, 1.234, "0,5"]])
    assert "decimal" in refusal(events, tmp_path, content, path="a.xlsx")
    loaded = events(tmp_path, content, path="a.xlsx", decimal=",")
    assert (loaded["own"], loaded["typed"]) == ([1.234], [0.5])


@pytest.mark.parametrize("limit", ["MAX_UNPACKED_WORKBOOK_BYTES", "MAX_SHEET_CELLS"])
def test_workbook_limits(tmp_path, monkeypatch, limit):
    monkeypatch.setattr(workbook, limit, 5)
    assert "limit of 5" in refusal(events, tmp_path, xlsx(orders=TABLE), path="a.xlsx")


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16"])
def test_json_lines(tmp_path, encoding):
    first = '{"customer": 90071992547409930001, "time": "2024-02-14", "plan": null}\n\n'
    late = '{"Customer": "Zoë", "time": 1707868800, "plan": {"price": 1.234}, "paid": true}\n'
    loaded = events(tmp_path, (first * 3000 + late).encode(encoding), path="a.jsonl")
    assert {key: values[-2:] for key, values in loaded.values.items()} == {
        "_customer": ["90071992547409930001", "Zoë"],
        "_row": [3000, 3001],
        "_time": [DAY, DAY],
        "paid": [None, True],
        "plan_price": [None, 1.234],
    }


@pytest.mark.parametrize("error", ["#REF!", "#DIV/0!", "#N/A"])
def test_an_error_cell_is_no_missing_end(tmp_path, error):
    book = openpyxl.Workbook()
    for row in [["customer", "start", "end", "fee"], ["A", DAY, error, error], ["B", DAY, None, 5]]:
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    said = refusal(subscriptions, tmp_path, {}, path="a.xlsx")
    assert error in said and ("no_end" in said) == (error == "#N/A")
    assert subscriptions(tmp_path, {}, path="a.xlsx", no_end=[error])["fee"] == [None, 5]
