"""Which undated columns can be trusted to describe the past. In doubt, a column is not one of them."""

from datetime import timedelta

import pandas as pd

from churn_pipeline.engine import render
from churn_pipeline.features.leaks import screen_labels, screen_subscriptions
from churn_pipeline.init.profile import Profile, listing, matching, words
from churn_pipeline.quoting import identifier
from churn_pipeline.sources.names import is_identifier
from churn_pipeline.sources.source import Source

CHANGING = "status|cancel|churn|reason|terminat|refund|renew|delinq|lifetime|updated|modified|" + words(
    *("last", "latest", "recent", "current", "next", "now", "today", "total", "ytd", "ltv", "cltv", "tenure"),
    *("active", "inactive", "end(ed)?", "closed", "deleted", "lapsed?", "exit", "stage", "health", "score"),
    *("balance", "overdue", "paid", "outcome", "feedback", "notes?", "comments?", "tags?", "owner"),
)
STATES = r"(?i)(in)?active|cancell?ed|churned|closed|expired|terminated|lapsed|paused|suspended|past.due|lost"
# Numbers and yes/no columns are mostly counters and switches, so only these are taken as fixed.
FIXED = "sign_?up|initial|original|birth|" + words(
    *("price", "amount", "premium", "fee", "age", "seats", "quantity", "term", "interval", "discount", "size"),
    *("employees", "first", "joined", "gender", "sex", "trial", "referred"),
)
PERSONAL = words(
    "e_?mail", "phone", "address\\d?", "street", "(first|last|full|customer|contact)_name", "notes?", "comments?"
)
PERSONAL_OF_CUSTOMERS = f"{PERSONAL}|{words('mobile')}|^name$"  # an event's `name` or `is_mobile` describes the event
MAX_CATEGORIES = 100
SCREENED_CUSTOMERS = 30_000


def propose_static(profile: Profile, subscriptions: Source | None) -> None:
    personal = [name for name in matching(profile.others(), PERSONAL_OF_CUSTOMERS) if has_many_values(profile, name)]
    others = [name for name in profile.others() if name not in profile.unreadable and name not in personal]
    unchanging = [name for name in others if not matching([name], CHANGING) and not is_identifier(name)]
    leaks = find_leaks(profile, unchanging, subscriptions) if subscriptions and unchanging else {}
    static = [name for name in unchanging if name not in leaks and looks_fixed(profile, name)]
    if profile.section.values["kind"] == "attributes":
        by_customer = profile.sample.groupby(profile.section.values["customer"])
        static = [name for name in static if by_customer[name].nunique(dropna=False).max() == 1]

    changing = set(others) - set(static)
    derived = profile.section.values.get("derive", {})
    static += [name for name, sql in derived.items() if not any(identifier(each) in sql for each in changing)]

    why = "Taken to be set once and never overwritten; remove any that is edited later."
    if rest := [name for name in others if name not in static and name not in leaks]:
        why += f" Left to be recorded at each run: {listing(rest)}."
    if others:
        profile.section.set("static", static, why)
    example = next((f" For {name}, {why}." for name, why in leaks.items()), "")
    set_ignored(
        profile, {f"These give endings away.{example}": list(leaks), "Personal details are for exports only.": personal}
    )


def has_many_values(profile: Profile, name: str) -> bool:
    """Unlike a flag such as `phone_service`."""
    return profile.sample[name].nunique() > min(10, profile.sample[name].count() / 4)


def looks_fixed(profile: Profile, name: str) -> bool:
    values = profile.sample[name].dropna()
    is_switch = values.astype(str).str.fullmatch("(?i)yes|no|y|n|true|false").all()
    if profile.is_number(name) or name in profile.times or is_switch:
        return bool(len(values) and matching([name], FIXED))
    is_category = values.nunique() <= min(MAX_CATEGORIES, max(len(values) / 2, 5))
    return is_category and not values.str.fullmatch(STATES).any()


def find_leaks(profile: Profile, names: list[str], subscriptions: Source) -> dict[str, str]:
    is_own = subscriptions.name == profile.table.name
    source = subscriptions if is_own else profile.load()
    frame = profile.query(
        render(
            "init/endings",
            subscriptions=subscriptions.sql,
            attributes=None if is_own else source.sql,
            columns=[column for column in source.columns if column.name in names],
            customers=SCREENED_CUSTOMERS,
        )
    )
    if frame.empty:
        return {}
    cutoff = (subscriptions.config.complete_through or frame["_time"].max().date()) + timedelta(days=1)
    has_ended = frame["_end"] < pd.Timestamp(cutoff)
    return screen_labels(frame[names], has_ended) | screen_subscriptions(frame, cutoff)


def set_ignored(profile: Profile, groups: dict[str, list[str]]) -> None:
    """Sets `ignore` to the columns in `groups`, which go by their reasons, and to the unreadable ones."""
    listed = {name for names in groups.values() for name in names}
    unreadable = [name for name in profile.others() if name in profile.unreadable and name not in listed]
    groups = groups | {profile.unreadable[name]: [name] for name in unreadable}
    if ignored := list(dict.fromkeys(name for names in groups.values() for name in names)):
        profile.section.set("ignore", ignored, " ".join(why for why in groups if groups[why]))
