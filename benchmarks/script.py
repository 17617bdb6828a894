"""What a capable engineer would write instead: DuckDB, a year of training tables and one boosted model.

    python script.py PROJECT CUTOFF

It validates nothing, chooses nothing and explains nothing. It writes PROJECT/script.parquet.
"""

import sys
from pathlib import Path

import duckdb
import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier


def table_at(data: Path, cutoff: pd.Timestamp) -> pd.DataFrame:
    logins, tickets = [], []
    for months in (1, 3, 6, 12):
        logins += [
            f"{measure} filter (logged_in_at >= $1 - interval {months} month)"
            for measure in ("count(*)", "sum(minutes)", "max(minutes)")
        ]
        tickets.append(f"count(*) filter (opened_at >= $1 - interval {months} month)")
    sql = f"""
        with logins as (
            select customer_id, date_diff('day', max(logged_in_at), $1), {", ".join(logins)}
            from '{data}/logins/*.parquet'
            where logged_in_at < $1 and logged_in_at >= $1 - interval 12 month
            group by customer_id
        ),
        tickets as (
            select customer_id, {", ".join(tickets)}
            from '{data}/tickets.parquet' where opened_at < $1 group by customer_id
        )
        select
            * exclude (started_at, ended_at, plan),
            date_diff('day', started_at, $1) as tenure_days,
            (ended_at < $1 + interval 3 month) is true as churned
        from '{data}/subscriptions.parquet'
        left join logins using (customer_id)
        left join tickets using (customer_id)
        where started_at < $1 and (ended_at < $1) is not true
    """
    return duckdb.execute(sql, [cutoff.to_pydatetime()]).df().set_index("customer_id").astype("float32")


if __name__ == "__main__":
    project, cutoff = Path(sys.argv[1]), pd.Timestamp(sys.argv[2])
    past = pd.concat(table_at(project / "data", cutoff - pd.DateOffset(months=back)) for back in range(4, 16))
    model = HistGradientBoostingClassifier(random_state=0).fit(past.drop(columns="churned"), past.churned)
    active = table_at(project / "data", cutoff).drop(columns="churned")
    scores = pd.DataFrame({"churn_probability": model.predict_proba(active)[:, 1]}, active.index)
    scores.sort_values("churn_probability", ascending=False).to_parquet(project / "script.parquet")
