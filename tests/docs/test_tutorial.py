"""The tutorial runs as written, and prints what it shows, figures aside."""

import re

from manual import ROOT, run

from churn_pipeline import query


def without_figures(text):
    return " ".join(re.sub(r"-?\d[\d,.]*|─+", "#", text).split())


def test_the_tutorial(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    said, truths, page = "", [], (ROOT / "docs/tutorial.md").read_text("utf-8")
    for language, block in re.findall(r"^```(\w+)\n(.*?)^```", page, re.MULTILINE | re.DOTALL):
        if language == "sh":
            said = run(block.splitlines())
            truths += re.findall(r"in truth saved (\d+)", said)
        elif language == "toml":
            with (tmp_path / "churn.toml").open("a") as config:
                config.write(f"\n{block}")
        else:
            shown = block.splitlines()[: 1 if "reason_1" in block else None]  # reasons follow the model
            assert [line for line in shown if without_figures(line) not in without_figures(said)] == []
    [result] = query("from campaign_results where is_pooled").itertuples()
    assert result.customers_saved_low < int(truths[0]) < result.customers_saved_high
    assert query("from responses semi join current_cutoff using (cutoff_date)").offer[0] == "call"
    assert set(query("from call_list").offer) == {"call", "free_month"}
