"""Runs that train nothing, for tests of all that happens around the model."""

from churn_pipeline import run
from churn_pipeline.quoting import literal
from churn_pipeline.scoring.month import inputs_digest
from churn_pipeline.warehouse.outcomes import OBSERVED
from churn_pipeline.warehouse.publish import Staged
from churn_pipeline.warehouse.read import CURRENT_CUTOFF, open_warehouse
from churn_pipeline.warehouse.schema import tables


def stub_scoring(monkeypatch, template):
    """Each month gets the current rows of the project `template`, with a list up to `max_contacts`."""

    def score_month(own, history, cutoff, is_live, *_):
        config, staged = own.project.config, Staged.in_cache(own.project, cutoff, own.id)
        window = config.churn.window_at(cutoff)
        values = {"cutoff_date": cutoff, "run_id": own.id, "drawn_by": own.id, "backfilled": not is_live}
        values |= {"window_starts": window.starts, "window_ends": window.ends, "window_closes": window.closes}
        values |= {"inputs_digest": inputs_digest(history, own.ledger, cutoff)}
        names = [name for name, table in tables().items() if table.per_cutoff and name not in OBSERVED]
        staged.folder.mkdir(parents=True)
        with open_warehouse(template) as db:
            for name in [*names, "lists"] if is_live else names:
                columns = tables()[name].columns
                changed = [f"'{value}'::{columns[key][0]} as {key}" for key, value in values.items() if key in columns]
                if "notes" in columns:
                    changed.append(f"[{', '.join(map(literal, history.notes))}]::text[] as notes")
                if "contact_rank" in columns:
                    changed.append(f"if(contact_rank > {config.campaign.max_contacts}, 'none', action) as action")
                rows = f"from {name} where cutoff_date = ({CURRENT_CUTOFF})"
                rows = f"select * replace ({', '.join(changed)}) {rows}"
                rows = f"from ({rows}) where action <> 'none'" if name == "lists" else rows
                db.execute(f"copy ({rows}) to '{staged.folder / name}.parquet'")
        return staged

    monkeypatch.setattr(run, "_score_month", score_month)
