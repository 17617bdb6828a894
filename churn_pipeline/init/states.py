"""Tables in which each row is a customer's state from some time on: panels, logs, snapshots and prepaid periods."""

from dataclasses import dataclass, field, replace
from functools import partial
from itertools import permutations
from typing import Any

import pandas as pd

from churn_pipeline.dates import DAY
from churn_pipeline.history.contradictions import FEW
from churn_pipeline.init import names
from churn_pipeline.init.events import are_sales, ask_which_rows_count, event_time, failures, months_to_next, none_of
from churn_pipeline.init.profile import Profile
from churn_pipeline.init.static import PERSONAL, set_ignored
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
    is_panel: bool = False  # a state has a row for each month, week or day that it lasts


def find_states(profile: Profile, customer: str) -> States | None:
    if profile.repeats(customer) < SEVERAL_ROWS:
        return None
    # A customer with several subscriptions has a chain of states for each.
    chain = next((name for name in profile.candidates("agreement_id") if profile.repeats(name) > SEVERAL_ROWS), None)
    keys = {"id": chain} if chain and chain != customer else {}
    for find in (_panel, _snapshots, _prepaid, _log, _recurring):
        if states := find(profile, chain or customer):
            return replace(states, keys=states.keys | keys)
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
        repeats = (values[name] == before[other])[before[other].notna()]
        changed = before[other].notna() & (before[other] != values[other])
        return changed.sum() >= FEW and min(repeats.mean(), repeats[changed].mean()) > 0.9

    return [name for name in values if not any(lags(name, other) for other in values if other != name)]


def _endings(profile: Profile, rows: pd.DataFrame, may_come_first: float = 0.1) -> dict[str, list[str]]:
    """Values that say that the service ended, and that close histories, unlike the status of a cancelled order.

    Of a column that marks the month of leaving and one that marks every month away, it is the second.
    """
    found = []
    for name in _current_states(profile, rows):
        values, gone = profile.text(name)[rows.index], profile.gone_values(name)
        marked = rows[values.isin(gone)]
        # Some tables go on listing those who left.
        stays_gone = values.groupby(rows.owner).shift(-1)[marked.index].isin(gone) | marked.is_last
        opens = (marked.is_first & ~marked.is_last).sum() > 0.05 * marked.owner.nunique()
        if len(marked) and stays_gone.mean() > 0.5 and not opens and marked.is_first.mean() <= may_come_first:
            found.append((len(marked), {name: gone}))
    return max(found, key=lambda each: each[0])[1] if found else {}


def _panel(profile: Profile, owner: str) -> States | None:
    """A list of the customers for each month, week or day. Those who leave drop off it, or are marked."""
    for time in dict.fromkeys(profile.candidates("time", profile.times) + profile.times):
        if not (keys := _cadence(profile, owner, time)):
            continue
        why, rows = "It lists the customers at regular times.", _in_order(profile, owner, time)
        endings = _endings(profile, rows, may_come_first=0.5)
        amount = profile.best("amount", profile.numbers())
        if not endings and amount and names.fits(amount, "per_month") and (profile.sample[amount] == 0).any():
            endings = {amount: ["0"]}
        if not endings and (closing := _closing_values(profile, rows, are_repeated=True)):
            return States(why, keys, closing, is_sure=False, is_panel=True)
        if endings or (rows.time[rows.is_last] < rows.time.max() - DAY).mean() > 0.02:
            return States(why, keys, endings, is_panel=True)
    return None


def _cadence(profile: Profile, owner: str, time: str) -> dict[str, Any] | None:
    """The keys of a panel, if each customer has a row on one such date after another."""
    rows = _in_order(profile, owner, time)
    gaps = (rows.next.dt.normalize() - rows.time.dt.normalize()).dt.days.loc[lambda days: days > 0]
    if len(gaps) < max(rows.owner.nunique(), 1) or rows.time.nunique() < 3:
        return None
    if rows.time.dt.is_month_start.all() or rows.time.dt.is_month_end.all():
        return {"time": time, "every": "month"} if (gaps <= 31).mean() >= 0.9 else None
    days = int(gaps.median())
    is_shared = rows.time.dt.normalize().nunique() <= 1.1 * (rows.time.max() - rows.time.min()).days / days + 1
    if days > 14 or (gaps == days).mean() < 0.98 or not is_shared or not profile.is_time(time):
        return None
    until = f"{identifier(time)}::date + interval {days} day"
    return {"time": time, "derive": {"listed_until": until}, "end": "listed_until"}


def _snapshots(profile: Profile, owner: str) -> States | None:
    """Each row is valid until the next begins. An ending is then a row of its own, or a last row that is closed."""
    times = profile.service_dates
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
    times = profile.service_dates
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
    if ends.isna().any() and not failures(profile, "failed") and not profile.is_named("payment_table"):
        return None
    return States("Each row pays for a period.", {"time": since, "end": until, "end_known_at": since})


def _recurring(profile: Profile, owner: str) -> States | None:
    """Payments that name no period, but come each month, or at a pace that a column such as the plan decides."""
    time = event_time(profile)
    if not time or not profile.is_time(time) or not are_sales(profile):
        return None
    months = months_to_next(profile, owner, time)
    if len(months) < len(profile.sample) / 4:
        return None
    length = "1" if (months == 1).mean() > 0.99 else None
    for name in [] if length else profile.categories():
        usual = months.groupby(profile.text(name)).median()
        is_whole = len(usual) == profile.distinct(name) and usual.min() >= 1
        if not length and is_whole and (months == profile.text(name)[months.index].map(usual)).mean() > 0.99:
            cases = " ".join(f"when {profile.holds(name, [value])} then {each:.0f}" for value, each in usual.items())
            unknown = f"concat('a new value: ', {identifier(name)})::integer"  # stops the run
            length = f"case {cases} else {unknown} end"
    if not length:
        return None
    derived = {"paid_until": f"{identifier(time)} + to_months({length})"}
    keys = {"time": time, "derive": derived, "end": "paid_until", "end_known_at": time}
    return States("Each row is taken to pay until the next is due.", keys, is_sure=False)


def _log(profile: Profile, owner: str) -> States | None:
    time = profile.best("valid_from", profile.times) or event_time(profile)
    ends = [name for name in profile.candidates("end", profile.service_dates) if name != time]
    if not time or ends:
        return None
    rows, why = _in_order(profile, owner, time), "It logs each change of state."
    if endings := _endings(profile, rows):
        return States(why, {"time": time}, endings)
    is_of_orders = profile.best("order_id") or profile.is_named("sales_table")
    final = {} if is_of_orders else _closing_values(profile, rows)
    return States(why, {"time": time}, final, is_sure=False) if final else None


def _transitions(values: pd.Series, rows: pd.DataFrame, are_repeated: bool = False) -> pd.DataFrame:
    """By value: its `size` in rows, the shares of them that are `first` and `last`, and any usual `successor`."""
    values = values[rows.index].fillna("")
    if are_repeated:  # a state that goes on counts once
        values = values[values != values.groupby(rows.owner).shift()]
    by_owner = values.groupby(rows.owner)
    following = by_owner.shift(-1)

    def usual(successors: pd.Series) -> str | None:
        counts = successors.value_counts()
        is_usual = len(counts) and counts.iloc[0] >= max(0.7 * counts.sum(), 0.4 * len(successors))
        return counts.index[0] if is_usual else None

    steps = pd.DataFrame({"first": by_owner.cumcount() == 0, "last": following.isna()})
    return (
        steps.groupby(values).mean().assign(size=values.value_counts(), successor=following.groupby(values).agg(usual))
    )


def _closing_values(profile: Profile, rows: pd.DataFrame, are_repeated: bool = False) -> dict[str, list[str]]:
    """No word says so, but a value that hardly ever opens a history and mostly closes it may be an ending."""
    columns = {name: profile.text(name) for name in _current_states(profile, rows) if not profile.is_number(name)}
    for name in profile.numbers():
        if profile.sample[name].min() >= 0:  # a change in an amount is no state
            is_code = name in profile.categories() and not (are_repeated and names.fits(name, "amount"))
            columns[name] = profile.text(name).where(is_code | (profile.sample[name] == 0), "more")
    closing = {}
    for name, values in columns.items():
        steps = _transitions(values, rows, are_repeated).drop("more", errors="ignore")
        steps = steps[
            (steps["size"] >= FEW) & (steps["first"] < (0.1 if are_repeated else 0.02)) & (steps["last"] > 0.7)
        ]
        likeliest = steps.sort_values("last", ascending=False).index
        if found := [
            value for value in likeliest if vocabulary.meaning(value) in (None, "no", "yes", "free", "unpaid")
        ]:
            closing[name] = found
    return closing


def _doubted_endings(profile: Profile, states: States, rows: pd.DataFrame) -> list[tuple[str, list[str]]]:
    """Each column and set of its values that could be the endings. With only one, the words have settled it."""
    if not states.is_sure:
        singles = [(name, [value]) for name, values in states.endings.items() if values[1:] for value in values]
        return [*states.endings.items(), *singles]
    [(name, gone)] = states.endings.items()
    gone = [*gone, *profile.values_meaning(name, "free")]
    if name not in profile.categories():
        return [(name, gone)]
    steps = _transitions(profile.text(name), rows, states.is_panel)
    # An unknown word after which nothing follows may be one more way to end.
    final = steps.index[(steps["size"] >= 5) & (steps["first"] == 0) & (steps["last"] > 0.95)]
    unknown = [value for value in final if value not in gone and not vocabulary.meaning(value)]
    # Of two endings in a row, the first may be the notice.
    last = [value for value in gone if steps.successor.get(value) not in set(gone) - {value}]
    return [(name, gone)] if [*last, *unknown] == gone else [(name, [*last, *unknown]), (name, gone)]


def _propose_endings(profile: Profile, states: States, rows: pd.DataFrame) -> None:
    section, options = profile.section, _doubted_endings(profile, states, rows)
    if states.is_sure and len(options) == 1:
        section.set("ended_when", profile.holds(*options[0]), "These values close a customer's history.")
        return
    marks = {
        f"{name} {' or '.join(each or BLANK for each in some)}": profile.holds(name, some) for name, some in options
    }
    answers = {f"it is {mark}": sql for mark, sql in marks.items()}
    if states.is_panel and not states.is_sure:
        answers["those who left just have no more rows"] = "false"
    question = f"Which rows say that a customer left? It may be {'; or '.join(list(marks)[:6])}."
    section.ask_for("ended_when", question, answers)


def _propose_pauses(profile: Profile, states: States, rows: pd.DataFrame) -> None:
    for name in _current_states(profile, rows):
        if (resting := profile.values_meaning(name, "paused", "trial")) and _changes(profile, name):
            why = "A customer is not active during a trial or a pause, and has not churned."
            profile.section.set("paused_when", profile.holds(name, resting), why)
    for name in [name for name in states.endings if name in profile.categories()][:1]:
        steps = _transitions(profile.text(name), rows, are_repeated=True)
        gone = [*states.endings[name], *profile.gone_values(name)]
        # A customer gets there only later, and comes out of it always in the same way.
        detours = steps[(steps["size"] >= 5) & (steps["first"] == 0) & steps.successor.notna()]
        detours = detours[~detours.successor.isin(gone) & ~detours.index.isin(gone)]
        if unknown := [value for value in detours.index if not vocabulary.meaning(value)]:
            answers = {f"{value} is a pause": profile.holds(name, [value]) for value in unknown} | {"they are": "false"}
            question = f"Are customers served while their {name} is {' or '.join(unknown)}?"
            profile.section.ask_for("paused_when", question, answers)


def describe_states(profile: Profile, states: States) -> None:
    section = profile.section
    section.set("kind", "states", states.why)
    for key, value in states.keys.items():
        if not section.is_open(key):
            section.set(key, value)
    owner = states.keys.get("id") or profile.owner
    rows = _in_order(profile, owner, states.keys["time"])
    if states.endings:
        _propose_endings(profile, states, rows)
    elif not states.is_sure:
        question = f"The rows of {profile.name} recur as bills do. Has a customer left once one is overdue?"
        section.ask_for("end", question, {"they have": states.keys["end"]})
    _propose_pauses(profile, states, rows)
    if "end_known_at" in states.keys:
        _keep_paid_rows(profile, states)
    outcomes = vocabulary.named(profile.others(), "has_left", "has_stayed")
    outcomes += [*profile.candidates("after_leaving"), *profile.candidates("reason")]
    outcomes += marks_of_last_rows(profile, owner, states.keys["time"])
    if ended_when := section.trial.get("ended_when"):
        outcomes += _foresee_the_end(profile, rows[~profile.passes(ended_when)[rows.index]])
    if "end_known_at" in states.keys:  # a payment's status is edited later, unlike its note of a cancellation
        edited = [name for name in profile.candidates("overwritten") if name not in profile.times]
        outcomes += [name for name in edited if "cancel" not in name.lower()]
    personal = [name for name in profile.candidates("personal") if name not in profile.categories()]
    set_ignored(profile, {"These are about the ending, or may be written after it.": outcomes, PERSONAL: personal})


def marks_of_last_rows(profile: Profile, owner: str, time: str) -> list[str]:
    """Columns such as `is_current`, which are rewritten when a later row arrives."""
    rows = _in_order(profile, owner, time)
    facts = [rows.is_last, *(profile.dates(name)[rows.index].isna() for name in profile.times)]
    values = {name: profile.text(name)[rows.index] for name in profile.categories()}
    return [name for name in values if any(_follows(values[name], fact) for fact in facts)]


def _foresee_the_end(profile: Profile, served: pd.DataFrame) -> list[str]:
    """Columns such as `is_last_month` and `last_active_month`, which say in advance which row will be the last."""
    last = served.groupby("owner").time.transform("max")
    return [
        *(name for name in profile.categories() if _follows(profile.text(name)[served.index], served.time == last)),
        *(name for name in profile.other_dates() if (profile.dates(name)[served.index] == last).mean() > 0.9),
    ]


def _follows(values: pd.Series, fact: pd.Series) -> bool:
    """Whether one of two values stands where the fact holds, and the other where it does not."""
    values = values.fillna("")
    return values.nunique() == fact.nunique() == 2 and abs(((values == values.iloc[0]) == fact).mean() - 0.5) > 0.49


def _changes(profile: Profile, name: str) -> bool:
    """Unlike a column that says how a customer first came, such as by a trial."""
    return bool((profile.sample.groupby(profile.owner)[name].nunique() > 1).any())


def _keep_paid_rows(profile: Profile, states: States) -> None:
    section, unpaid = profile.section, failures(profile, "failed", "void", "refund", "unpaid")
    if states.keys["end"] in profile.names and profile.dates(states.keys["end"]).isna().any():
        section.set("where", f"{identifier(states.keys['end'])} is not null", "Some rows pay for no period.")
    if not ask_which_rows_count(section, "where", profile, partial(none_of, unpaid)) and unpaid:
        section.set("where", none_of(unpaid), "A payment that failed or was undone pays for nothing.")
