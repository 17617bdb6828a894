"""Who was contacted or assigned before: from the contacts sources and from the recorded lists."""

from datetime import date

import numpy as np
import pandas as pd

from churn_pipeline.engine import connect, fetch, render
from churn_pipeline.history.history import History
from churn_pipeline.project import Project
from churn_pipeline.warehouse.read import is_published, open_warehouse

NO_CONTACTS = "select ''::varchar as customer_id, null::timestamp as contacted_at limit 0"


def from_warehouse(project: Project, sql: str, values: object, otherwise: str) -> pd.DataFrame:
    if is_published(project.folder):
        with open_warehouse(project.folder) as db:
            return fetch(db, sql, values)
    with connect(project) as db:
        return fetch(db, otherwise)


def logged_contacts(history: History, cutoff: date) -> pd.DataFrame:
    selects = [
        f"select _customer as customer_id, _time as contacted_at from ({part.sql}) where _visible_at < $1"
        for source in history.of_kind("contacts")
        for part in history.streams[source.key].parts
    ]
    with connect(history.project) as db:
        return fetch(db, " union all ".join(selects), [cutoff]) if selects else fetch(db, NO_CONTACTS)


def listed_contacts(project: Project, cutoff: date) -> pd.DataFrame:
    sql = (
        "select distinct customer_id, cutoff_date::timestamp as contacted_at from assignments "
        "where action = 'contact' and cutoff_date < $1"
    )
    return from_warehouse(project, sql, [cutoff], NO_CONTACTS)


def past_contacts(history: History, cutoff: date) -> pd.DataFrame:
    """With no log of contacts, the live lists are the best account of them."""
    if history.is_labelled or history.of_kind("contacts"):
        return logged_contacts(history, cutoff)
    return listed_contacts(history.project, cutoff)


def contact_days(project: Project, rows: pd.DataFrame, contacts: pd.DataFrame) -> np.ndarray:
    ends = {each: pd.Timestamp(project.config.churn.window_at(each.date()).ends) for each in rows.cutoff.unique()}
    with connect(project) as db:
        db.register("contacts", contacts)
        numbered = rows[["customer_id", "cutoff"]].assign(window_ends=rows.cutoff.map(ends), position=range(len(rows)))
        db.register("training_rows", numbered)
        return fetch(db, render("campaign/contact_days")).contact_days.to_numpy(float)


def cooling_down(history: History, cutoff: date, is_live: bool) -> pd.Series | None:
    """By customer id, the reason why they were contacted too recently."""
    campaign = history.project.config.campaign
    if not campaign or not campaign.cooldown:
        return None
    contacts = [logged_contacts(history, cutoff), *([listed_contacts(history.project, cutoff)] * is_live)]
    latest = pd.concat(contacts).groupby("customer_id").contacted_at.max()
    recent = latest[latest > pd.Timestamp(campaign.cooldown.before(cutoff))]
    return recent.dt.strftime("cooldown: last contact %Y-%m-%d").astype("str")


def holds(project: Project, cutoff: date, until: date) -> pd.DataFrame:
    """By customer id, the side they were drawn to in a window that overlaps this one."""
    sql = render("campaign/holds")
    nobody = "select '' as customer_id, '' as action, 0.0::double as control_share, false as is_carried_over limit 0"
    return from_warehouse(project, sql, [cutoff, until], nobody).set_index("customer_id")
