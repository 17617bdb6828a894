"""Files that are written for users, and text that is shown to them."""

from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from projects import INACTIVITY, churn, write_project

from churn_pipeline import urls
from churn_pipeline.errors import ChurnError
from churn_pipeline.files import replacing
from churn_pipeline.warehouse.export import write_xlsx, writer_for


@pytest.mark.parametrize(
    ("path", "out"),
    [
        ("../data/orders.csv", "data/orders.csv"),
        ("linked/orders.csv", "data/orders.csv"),
        ("alias.csv", "data/orders.csv"),
        ("linked/*.csv", "project/../data/calls.csv"),
        ("../d*/**/*.csv", "project/linked/calls.csv"),
        ("linked", "data/calls.csv"),
    ],
)
def test_an_export_never_lands_where_a_source_is_read(tmp_path, path, out):
    folder = tmp_path / "project"
    project = write_project(folder, INACTIVITY, {"../data/orders.csv": "kept"}, sources={"orders": {"path": path}})
    (folder / "linked").symlink_to(tmp_path / "data")
    (folder / "alias.csv").symlink_to(tmp_path / "data/orders.csv")
    with pytest.raises(ChurnError, match="is read as the source `orders`"):
        writer_for(project, tmp_path / out)
    writer_for(project, folder / "calls.csv")(pd.DataFrame({"a": [1]}))
    assert (folder / "calls.csv").exists()


def test_a_cell_too_long_for_a_sheet_is_cut_and_its_row_stays(tmp_path):
    write_xlsx(pd.DataFrame({"note": ["x" * 40_000], "phone": ["555"]}), tmp_path / "list.xlsx")
    note, phone = (cell.value for cell in openpyxl.load_workbook(tmp_path / "list.xlsx").active[2])
    assert len(note) == 32_767 and note.endswith("[cut short]") and phone == "555"


def test_a_read_only_file_is_replaced_where_the_system_refuses_that(tmp_path, monkeypatch):
    def as_on_windows(source, target, replace=Path.replace):
        if not target.stat().st_mode & 0o200:
            raise PermissionError(target)
        replace(source, target)

    (file := tmp_path / "churn.duckdb").touch(0o400)
    monkeypatch.setattr(Path, "replace", as_on_windows)
    with replacing(file) as unfinished:
        unfinished.write_text("new")
    assert file.read_text() == "new"


def test_control_characters_never_reach_the_terminal(live_copy):
    assert r"a\x1b[2J" in churn("query", "select 'a' || chr(27) || '[2J'", "--project", live_copy)
    assert r"`b\x07`" in churn("withdraw", "b\x07", "--project", live_copy, exits=2)


@pytest.mark.parametrize(
    "written", ["me@{}/crm?password=${{PW}}", "me:x${{PW}}@{}/crm", "me@{}/crm?password=ab&cd9=ef9"]
)
def test_no_part_of_a_password_is_shown(tmp_path, closed_port, monkeypatch, written):
    monkeypatch.setenv("PW", "ab&cd9=ef9 %41@/")
    url = urls.resolve("postgresql://" + written.format(f"127.0.0.1:{closed_port}"), tmp_path, "url")
    assert "PW" not in written or (url.password or url.query["password"]).endswith("ab&cd9=ef9 %41@/")
    with pytest.raises(ChurnError) as fault, urls.transaction(url, "url"):
        pass
    assert "cd9" not in str(fault.value) and "ef9" not in str(fault.value)
