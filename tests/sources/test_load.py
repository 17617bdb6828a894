import pickle
from datetime import date, datetime

import pytest
from loading import Loaded, events, refusal, subscriptions
from projects import write_project

from churn_pipeline.project import Project
from churn_pipeline.sources import inputs
from churn_pipeline.sources.load import load_source
from churn_pipeline.sources.names import unique_keys
from churn_pipeline.sources.past import write_past

ORDERS = "customer,time,Unit Price,qty,closed,note\nA,2024-02-01,2.5,4,2024-02-03,\nB,2024-02-02,1,-1,,\n"
DAILY = {
    "day2.csv": "customer,time,amount\nA,01/02/2024,5\n",
    "day10.csv": "Time;CUSTOMER;kind\n14/02/2024;B;web\n",
    "day11.csv": "",
}


def past_of(loaded, folder):
    name, config = loaded.source.name, loaded.project.config
    copy = write_past(loaded.project, name, date(2024, 3, 1), folder / "past")
    return Loaded(Project(folder, config.model_copy(update={"sources": {name: copy}})), name)


def test_files_of_a_glob_drift_and_settle_each_other(tmp_path):
    assert events(tmp_path, DAILY, path="day*.csv").values == {
        "_customer": ["A", "B"],
        "_row": [1, 2**40 + 1],
        "_time": [datetime(2024, 2, 1), datetime(2024, 2, 14)],
        "amount": [5, None],
        "kind": [None, "web"],
    }


def test_only_new_or_changed_files_are_read(tmp_path, monkeypatch):
    before = events(tmp_path, DAILY, path="day*.csv")
    read, survey_files = [], inputs.survey_files
    monkeypatch.setattr(inputs, "survey_files", lambda *given: read.extend(given[2]) or survey_files(*given))
    changes = {"day1.csv": "customer,time\nC,2024-01-01\n", "day2.csv": DAILY["day2.csv"].replace("5", "6")}
    after = events(tmp_path, changes, path="day*.csv")
    assert sorted(read) == ["day1.csv", "day2.csv"]
    assert after["amount"] == [None, 6, None]
    assert [part.label for part in after.source.parts if part.fingerprint in repr(before.source)] == [
        "day10.csv",
        "day11.csv",
    ]


def test_a_large_file_changed_in_place_is_read_again(tmp_path):
    content = "customer,time,amount\n" + "A,2024-01-01,5\n" * 20_000
    assert events(tmp_path, content)["amount"][-1] == 5
    assert events(tmp_path, content[:-2] + "6\n")["amount"][-1] == 6


def test_jobs_and_results_pickle(tmp_path):
    def remote(job, items):
        return [pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(job))(item))) for item in items]

    loaded = events(tmp_path, DAILY, path="day*.csv", where="amount > 1")
    assert load_source(loaded.project, "orders", remote) == loaded.source


def test_all_problems_come_together(tmp_path):
    content = "client,time,amount\nA,2024-13-45,5\nB,2024-01-01,five\n"
    problems = refusal(events, tmp_path, content, ignore=["amont"], where="amount >").splitlines()
    expected = ['no column "customer"', 'Did you mean "amount"?', "'five'", "2024-13-45", "orders.where"]
    assert [words in problem for words, problem in zip(expected, problems, strict=True)] == [True] * 5


def test_missing_things(tmp_path):
    assert "matches no file" in refusal(events, tmp_path, {})
    assert "two columns" in refusal(events, tmp_path, "customer,time,Time\nA,2024-01-01,2024-01-02\n")
    assert "1 row(s) have no customer" in refusal(subscriptions, tmp_path, "customer,start,end\n,2024-01-01,\n")
    undated = "customer,time\nA,2024-01-01\nB,\n"
    assert "1 row(s) have no time, such as one of customer 'B'" in refusal(events, tmp_path, undated)
    assert events(tmp_path, undated, where="time is not null")["_customer"] == ["A"]


def test_users_sql(tmp_path):
    loaded = events(
        tmp_path,
        ORDERS + "test,2024-02-02,1,1,,\n",
        derive={"Amount": '"unit price" * qty -- gross', "wait": "closed - time", "ratio": "qty / 0"},
        where="customer <> 'test' and coalesce(note > 5, true)",
        churn={"counts_when": "amount > 0 or note = 'x'"},
    )
    assert (loaded["amount"], loaded["wait"], loaded["ratio"]) == ([10, -1], [2, None], [None, None])
    assert loaded["_counts"] == [True, None]
    assert loaded.columns["amount"].uses == ("qty", "unit_price")
    assert loaded.columns["wait"].uses == ("_time", "closed")


@pytest.mark.parametrize(
    ("keys", "words"),
    [
        ({"where": "qtty > 0"}, 'Did you mean "qty"?'),
        ({"where": "qty"}, "true or false"),
        ({"where": "time < current_date"}, "no run could be repeated"),
        ({"where": "customer::int > 0"}, "fails on a row"),
        ({"where": "true) or (true"}, "not one SQL expression"),
        ({"derive": {"total": "sum(qty)"}}, "derive.total"),
        ({"derive": {"next": "lead(qty) over ()"}}, "its own row"),
        ({"derive": {"QTY": "1"}}, "already"),
    ],
)
def test_faults_in_users_sql(tmp_path, keys, words):
    assert words in refusal(events, tmp_path, ORDERS, **keys)


def test_a_labelled_table_is_numbered_by_row(tmp_path):
    config = {
        "churn": {"definition": "labelled", "source": "old", "label": "churn", "score": "new"},
        "sources": {name: {"kind": "attributes", "path": f"{name}.csv"} for name in ("old", "new")},
    }
    files = {"old.csv": "age,Churn\n30,1.0\n40, 0\n50,\n", "new.csv": "age,Churn\n60,\n"}
    project = write_project(tmp_path, config, files)
    old = Loaded(project, "old")
    assert (old["_customer"], old["_label"]) == (["1", "2", "3"], ["1", "0", None])
    assert Loaded(project, "new").values == {"_customer": ["1"], "_row": [1], "age": [60]}


def test_keys_are_plain_unique_and_independent_of_order():
    keys = {
        "TotalCharges": "total_charges",
        "Größe": "grosse",
        "spend [€]": "spend_eur",
        'a"b': "a_b_3",
        "a_b": "a_b",
        "a b 2": "a_b_2",
        "_row": "row",
        "???": "column",
        "金額": "金額",
    }
    assert unique_keys(keys) == unique_keys(reversed(keys)) == keys


def test_the_past_of_events(tmp_path):
    content = (
        "customer,time,loaded,closed,code\n"
        "A,2024-02-01,2024-02-01,2024-02-05,1\nB,2024-02-02,,2024-03-01,2\nskip,2024-02-02,,,x\n"
        "late,2024-02-03,2024-03-01,,x\nfuture,2024-03-01,2024-02-01,,y\n"
    )
    loaded = events(tmp_path, content, known_at="loaded", where="customer <> 'skip'", derive={"wait": "closed - time"})
    past = past_of(loaded, tmp_path)
    assert (past["_customer"], past["wait"], past["code"]) == (["A", "B"], [4, None], ["1", "2"])
    assert past.source.columns == loaded.source.columns


def test_the_past_of_subscriptions(tmp_path):
    content = (
        "customer,start,end,notice\nover,2024-01-01,2024-02-28,\nlast_day,2024-01-01,2024-02-29,\n"
        "told,2024-01-01,2024-04-01,2024-02-01\nbackdated,2024-01-01,2024-02-01,2024-03-01\n"
    )
    past = past_of(subscriptions(tmp_path, content, end_inclusive=True, end_known_at="notice"), tmp_path)
    assert past["_end"] == [datetime(2024, 2, 28), None, datetime(2024, 4, 1), None]
    assert past["_end_known_at"] == [None, None, datetime(2024, 2, 1), None]
