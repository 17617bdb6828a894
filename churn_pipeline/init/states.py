"""Tables in which each row is a customer's state from some time on: panels, logs, snapshots and prepaid periods."""

from dataclasses import dataclass, field
from itertools import permutations
from typing import Any

import pandas as pd

from churn_pipeline.dates import DAY
from churn_pipeline.init import names
from churn_pipeline.init.events import event_time, failures
from churn_pipeline.init.profile import Profile
from churn_pipeline.init.static import set_ignored
from churn_pipeline.quoting import identifier
from churn_pipeline.sources import vocabulary

BLANK = "blank"
SEVERAL_ROWS = 1.05  # for each customer


@dataclass(frozen=True)
class States:
    why: str
    keys: dict[str, Any]  # of the config
    endings: dict[str, list[str]] = field(default_factory=dict)  # columns, and their values that end the service
    is_sure: bool = True  # those values say so themselves


def find_states(profile: Profile, customer: str) -> States | None:
    if profile.repeats(customer) < SEVERAL_ROWS:
        return None
    # A customer with several subscriptions has a chain of states for each.
    chain = next((name for name in profile.candidates("agreement_id") if profile.repeats(name) > SEVERAL_ROWS), None)
    keys = {"id": chain} if chain and chain != customer else {}
    for find in (_panel, _snapshots, _prepaid, _log):
        if states := find(profile, chain or customer):
            return States(states.why, states.keys | keys, states.endings, states.is_sure)
    return None


def _in_order(profile: Profile, owner: str, time: str) -> pd.DataFrame:
    """The sample's rows by owner and time, each with the time of the next."""
    rows = (
        pd.DataFrame({"owner": profile.sample[owner], "time": profile.dates(time)})
        .dropna()
        .sort_values("time", kind="stable")
    )
    by_owner = rows.groupby("owner").time
    return rows.assign(
        next=by_owner.shift(-1),
        is_first=rows.time == by_owner.transform("min"),
        is_last=rows.time == by_owner.transform("max"),
    )


def _current_states(profile: Profile, rows: pd.DataFrame) -> list[str]:
    """The columns with few values, less those such as `from_state`, which repeat another's from the row before."""
    values = {name: profile.text(name)[rows.index].fillna("") for name in profile.categories()}
    before = {name: each.groupby(rows.owner).shift() for name, each in values.items()}

    def lags(name: str, other: str) -> bool:
        changed = before[other].notna() & (before[other] != values[other])
        return changed.sum() >= 20 and (values[name] == before[other])[changed].mean() > 0.9

    return [name for name in values if not any(lags(name, other) for other in values if other != name)]


def _endings(profile: Profile, rows: pd.DataFrame, may_come_first: float = 0.1) -> dict[str, list[str]]:
    """Values that say that the service ended, and that close histories, unlike the status of a cancelled order."""
    for name in _current_states(profile, rows):
        values, gone = profile.text(name)[rows.index], profile.gone_values(name)
        marked = rows[values.isin(gone)]
        # Some tables go on listing those who left.
        stays_gone = values.groupby(rows.owner).shift(-1)[marked.index].isin(gone) | marked.is_last
        opens = (marked.is_first & ~marked.is_last).sum() > 0.05 * marked.owner.nunique()
        if len(marked) and stays_gone.mean() > 0.5 and not opens and marked.is_first.mean() <= may_come_first:
            return {name: gone}
    return {}


def _panel(profile: Profile, owner: str) -> States | None:
    for time in profile.candidates("time", profile.times) + profile.times:
        days = profile.dates(time).dropna()
        if not (days.dt.is_month_start.all() or days.dt.is_month_end.all()) or days.nunique() < 3:
            continue
        rows = _in_order(profile, owner, time).drop_duplicates(["owner", "time"])
        goes_on = (rows.next - rows.time).dropna() <= 31 * DAY
        if len(goes_on) < rows.owner.nunique() or goes_on.mean() < 0.9:
            continue
        endings = _endings(profile, _in_order(profile, owner, time), may_come_first=0.5)
        amount = profile.best("amount", profile.numbers())
        if not endings and amount and names.fits(amount, "per_month") and (profile.sample[amount] == 0).any():
            endings = {amount: ["0"]}
        if endings or (rows.time[rows.is_last] < days.max()).mean() > 0.02:
            return States("It has a row for each customer and month.", {"time": time, "every": "month"}, endings)
    return None


def _snapshots(profile: Profile, owner: str) -> States | None:
    """Each row is valid until the next begins. An ending is then a row of its own, or a last row that is closed."""
    times = [name for name in profile.times if not names.fits(name, "not_service")]
    dated = profile.best("valid_from", times), profile.best("valid_to", times)
    since, until = dated if all(dated) else (profile.best("start", times), profile.best("end", times))

    def are_chained(since: str | None, until: str | None) -> bool:
        if not since or not until or since == until:
            return False
        return (_in_order(profile, owner, since).next - profile.dates(until)).dropna().abs().le(DAY).mean() > 0.8

    pairs = [(since, until), *permutations(times[:6], 2)]
    if not (pair := next((each for each in pairs if are_chained(*each)), None)):
        return None
    since, until = map(str, pair)
    rows = _in_order(profile, owner, since)
    endings, is_open = _endings(profile, rows), profile.dates(until).isna()
    # Where a row that says "cancelled" has its own end, it is a subscription that was served until then.
    if any(is_open[profile.text(name).isin(gone) & rows.is_last].mean() < 0.9 for name, gone in endings.items()):
        return None
    others = [name for name in times if name not in (since, until)]
    why = "Each row is valid from one date to another."
    has_own_dates = profile.best("start", others) and profile.best("end", others)
    if not has_own_dates and (
        endings or (all(dated) and is_open.any() and not is_open[rows.index[rows.is_last]].all())
    ):
        return States(why, {"time": since, "end": until}, endings)
    # Nobody's last row is closed, so some value must say that they left.
    if not has_own_dates and is_open[rows.index[rows.is_last]].all() and (final := _closing_values(profile, rows)):
        return States(why, {"time": since, "end": until}, final, is_sure=False)
    return None


def _prepaid(profile: Profile, owner: str) -> States | None:
    times = [name for name in profile.times if not names.fits(name, "not_service")]
    named = profile.candidates("paid_through", times)[:1]
    found = (_paid_until(profile, owner, times, until, bool(named)) for until in named or times)
    return next(filter(None, found), None)


def _paid_until(profile: Profile, owner: str, times: list[str], until: str, is_named: bool) -> States | None:
    others = [name for name in times if name != until]
    since = profile.best("period_start", others) or profile.best("time", others)
    if not since or names.fits(since, "valid_from") or (not is_named and names.fits(until, "end")):
        return None
    rows = _in_order(profile, owner, since)
    ends = profile.dates(until)[rows.index]
    lengths = ends - rows.time
    # The next payment comes about when this one runs out, as no next purchase does when a voucher expires.
    is_renewal = ((rows.next - ends).abs() <= lengths / (2 if is_named else 8))[rows.next.notna() & ends.notna()]
    if ends.notna().mean() < 0.7 or not 5 * DAY <= lengths.median() <= 800 * DAY or not is_renewal.mean() > 0.6:
        return None
    # Periods that were cut short when customers left were not known in advance.
    if (lengths.dt.days / 7).round().value_counts(normalize=True).head(8).sum() < 0.9:
        return None
    if ends.isna().any() and not failures(profile, "failed") and not names.fits(profile.name, "payment_table"):
        return None
    return States("Each row pays for a period.", {"time": since, "end": until, "end_known_at": since})


def _log(profile: Profile, owner: str) -> States | None:
    time = profile.best("valid_from", profile.times) or event_time(profile)
    ends = [
        name
        for name in profile.candidates("end", profile.times)
        if name != time and not names.fits(name, "not_service")
    ]
    if not time or ends:
        return None
    rows, why = _in_order(profile, owner, time), "It logs each change of state."
    if endings := _endings(profile, rows):
        return States(why, {"time": time}, endings)
    is_of_orders = profile.best("order_id") or names.rank(profile.name, "event_table") == 0
    final = {} if is_of_orders else _closing_values(profile, rows)
    return States(why, {"time": time}, final, is_sure=False) if final else None


def _closing_values(profile: Profile, rows: pd.DataFrame) -> dict[str, list[str]]:
    """No word says so, but a value that never opens a history and mostly closes it may be an ending."""
    final = {}
    for name in _current_states(profile, rows):
        shares = rows.groupby(profile.text(name).fillna("")).agg(
            size=("time", "size"), first=("is_first", "mean"), last=("is_last", "mean")
        )
        closing = shares[(shares["size"] >= 20) & (shares["first"] < 0.02) & (shares["last"] > 0.7)]
        values = closing.sort_values("last", ascending=False).index
        if values := [value for value in values if vocabulary.meaning(value) in (None, "no", "yes", "free", "unpaid")]:
            final[name] = values
    return final


def describe_states(profile: Profile, states: States) -> None:
    section = profile.section
    section.set("kind", "states", states.why)
    for key, value in states.keys.items():
        section.set(key, value)
    if not states.is_sure:
        answers = {
            f"it is {name} {value or BLANK}": profile.holds(name, [value])
            for name, values in states.endings.items()
            for value in values
        }
        closing = [f"{name} {value or BLANK}" for name, values in states.endings.items() for value in values]
        question = f"Which rows say that a customer left? Histories often close with {names.listing(closing)}."
        section.ask_for("ended_when", question, {**answers})
    elif states.endings:
        unpaid = {name: profile.values_meaning(name, "free") for name in states.endings}
        ended = [profile.holds(name, [*gone, *unpaid[name]]) for name, gone in states.endings.items()]
        section.set("ended_when", " or ".join(ended), "These values close a customer's history.")
    current = _current_states(profile, _in_order(profile, states.keys.get("id") or profile.owner, states.keys["time"]))
    resting = {name: profile.values_meaning(name, "paused", "trial") for name in current}
    if resting := {name: values for name, values in resting.items() if values and _changes(profile, name)}:
        paused = " or ".join(profile.holds(name, values) for name, values in resting.items())
        section.set("paused_when", paused, "A customer is not active during a trial or a pause, and has not churned.")
    if "end_known_at" in states.keys:
        _keep_paid_rows(profile, states)
    flags = vocabulary.named(profile.others(), "has_left", "has_stayed") + profile.candidates("label")
    flags += marks_of_last_rows(profile, states.keys.get("id") or profile.owner, states.keys["time"])
    reasons = [name for name in profile.others() if names.fits(name, "reason")]
    personal = [name for name in profile.candidates("personal") if name not in profile.categories()]
    is_payment = "end_known_at" in states.keys
    edited = [
        name
        for name in profile.candidates("overwritten")
        if is_payment and name not in profile.times and "cancel" not in name.lower()
    ]
    set_ignored(
        profile,
        {
            "These are about the ending, or may be written after it.": [*flags, *reasons, *edited],
            "Personal details are for exports only.": personal,
        },
    )


def marks_of_last_rows(profile: Profile, owner: str, time: str) -> list[str]:
    """Columns such as `is_current`, which are rewritten when a later row arrives."""
    rows = _in_order(profile, owner, time)
    facts = [rows.is_last, *(profile.dates(name)[rows.index].isna() for name in profile.times)]

    def is_mark(name: str) -> bool:
        values = profile.text(name)[rows.index].fillna("")
        agreements = (((values == values.iloc[0]) == fact).mean() for fact in facts if fact.nunique() == 2)
        return values.nunique() == 2 and any(abs(share - 0.5) > 0.49 for share in agreements)

    return list(filter(is_mark, profile.categories()))


def _changes(profile: Profile, name: str) -> bool:
    """Unlike a column that says how a customer first came, such as by a trial."""
    return bool((profile.sample.groupby(profile.owner)[name].nunique() > 1).any())


def _keep_paid_rows(profile: Profile, states: States) -> None:
    if unpaid := failures(profile, "failed", "void", "refund", "unpaid"):
        profile.section.set("where", f"not ({unpaid})", "A payment that failed or was undone pays for nothing.")
    if profile.dates(states.keys["end"]).isna().any():
        profile.section.set("where", f"{identifier(states.keys['end'])} is not null", "Some rows pay for no period.")
