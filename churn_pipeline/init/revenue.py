"""Proposals for the list: what customers bring in, a campaign to fill in, and what callers need beside each id."""

from churn_pipeline.campaign.units import CURRENCY
from churn_pipeline.dates import DAYS_PER_MONTH
from churn_pipeline.init import names
from churn_pipeline.init.events import amount_of
from churn_pipeline.init.profile import REPEATED, Profile
from churn_pipeline.init.proposal import Proposal, Section
from churn_pipeline.quoting import identifier, inline_toml, literal
from churn_pipeline.sources import vocabulary
from churn_pipeline.sources.names import snake_case

MONTHS_BY_INTERVAL = {
    "day": 1 / DAYS_PER_MONTH,
    "dai": 1 / DAYS_PER_MONTH,
    "week": 7 / DAYS_PER_MONTH,
    "month": 1,
    "quarter": 3,
    "year": 12,
    "annual": 12,
}

CAMPAIGN = """\
# To rank by expected profit, remove the # from the lines below and fill in your own figures.
# [campaign]
# customer_value =        # what keeping a customer is worth: a number, or SQL over the features{optional}
{terms}
# contact_cost =          # the cost of one call
# max_contacts =          # how many your team can contact in a month
# owner ={owner}
# max_contacts_per_owner =
# cooldown = "3 months"   # how long a contacted customer is left alone
# exclude_when =          # who must not be contacted, as SQL over <source>_<column>{consents}
# control_share = 0.2     # left uncontacted, on top of max_contacts, to measure what the calls achieve
"""
CONTINUED = "\n#                         # "
OFFER_COST = "# offer_cost =            # the cost of one retention offer"
SAVE_RATE = """\
# save_rate = "measured"  # learned from controls; a number is taken as given
# assumed_save_rate =     # the share of contacted churners who stay, until the evidence says otherwise"""


def propose_campaign(proposal: Proposal, used: list[Profile], offers: list[str]) -> None:
    has_revenue = any(section.title == "revenue" and section.values for section in proposal.others)
    columns = {
        f"{each.name}_{snake_case(name)}": name for each in filter(_describes_customers, used) for name in each.names
    }
    owners = [key for key, name in columns.items() if names.fits(name, "owner")]
    consents = [key for key, name in columns.items() if vocabulary.suggests(name, "consent")]
    proposal.campaign = CAMPAIGN.format(
        optional=f"{CONTINUED}by default, it follows from [revenue]" if has_revenue else "",
        terms=SAVE_RATE if offers else f"{OFFER_COST}\n{SAVE_RATE}",
        owner=f' "{owners[0]}"' if owners else "                 # who makes the contact, as <source>_<column>",
        consents=f"{CONTINUED}see {names.listing(consents)}" if consents else "",
    )
    for offer in dict.fromkeys(offers):
        key = offer if offer.isascii() and offer.replace("-", "_").isidentifier() else inline_toml(offer)
        proposal.campaign += f"#\n# [campaign.offers.{key}]\n{OFFER_COST}\n"


def propose_revenue(proposal: Proposal, used: list[Profile]) -> None:
    profile = used[0]
    if not (column := amount_of(profile)):
        return
    is_event, section = profile.section.values["kind"] == "events", Section("revenue")
    amount = identifier(column) if is_event else _monthly_amount(profile, column)
    currency = next((name for name in profile.names if CURRENCY.column.search(snake_case(name))), None)
    signs = {sign for each in profile.plain.columns if names.fits(each.name, "amount") for sign in each.currency_signs}
    is_mixed = len(signs) > 1 or (currency and profile.text(currency).str.lower().nunique() > 1)
    if is_mixed and not CURRENCY.settled.search(snake_case(column)):
        lacking = "is in several currencies. To forecast revenue, convert it"
    elif column in profile.section.values.get("ignore", []):
        lacking = "is changed when a customer leaves. To forecast revenue, name what they paid while they stayed"
    elif not amount:
        lacking = "is for periods of unknown length. To forecast revenue, turn it into an amount a month"
    else:
        why = "What each row brought in." if is_event else "What each customer pays a month. Check the period."
        section.set("amount", amount, why)
        if profile.section.values["kind"] == "subscriptions":
            _propose_renewals(section, profile)
            _propose_changes(section, used[1:])
        proposal.others.append(section)
        return
    proposal.remarks.append(f"{column} of {profile.name} {lacking} as `amount` under [revenue].")


def _propose_renewals(section: Section, profile: Profile) -> None:
    """A date that lies ahead for many subscriptions: the end of the term, which may be the `end` itself."""
    keys = profile.section.trial
    today = profile.dates(keys["start"]).quantile(0.99)
    named = [*profile.candidates("paid_through"), *profile.candidates("billing_period"), keys["end"]]
    for name in named:
        if name in profile.service_dates and (profile.dates(name) > today).mean() > 0.1:
            section.set("renews_on", name, "It fills the table `renewals`.")
            return


def _propose_changes(section: Section, logs: list[Profile]) -> None:
    """A log with a price or a number of seats from before and after each change."""
    for log in (each for each in logs if each.section.values.keys() & {"time", "valid_from"}):
        sizes = [name for name in log.numbers() if names.fits(name, "size")]
        if (old := log.best("before", sizes)) and (new := log.best("after", sizes)):
            why = "Today's amounts are wound back by these changes, so that the forecast learns how accounts grow."
            section.set("changes", {"source": log.name, "old": old, "new": new}, why)
            return


def _monthly_amount(profile: Profile, column: str) -> str | None:
    keys, amount = profile.section.trial, identifier(column)
    quantity = profile.best("quantity", profile.numbers())
    if quantity and column in profile.candidates("per_unit"):
        amount += f" * coalesce({identifier(quantity)}, 1)"
    if column in profile.candidates("in_cents") or "cents" in snake_case(column):
        amount += " / 100"
    if names.fits(column, "per_month") or keys.get("every"):
        return amount
    if names.fits(column, "per_year"):
        return f"{amount} / 12"
    if keys["kind"] == "states" and "end_known_at" in keys:
        days = f"date_diff('day', {identifier(keys['time'])}, {identifier(keys['end'])})"
        length = f"greatest({days}, 1) / {DAYS_PER_MONTH}"
        return f"{amount} / if({days} < 25, {length}, round({length}))"
    interval = profile.best("interval", (name for name in profile.categories() if not profile.is_number(name)))
    if not interval:
        return None if keys["kind"] == "attributes" else amount  # a labelled table's may be a total so far
    months = {value: _months_in(value) for value in profile.text(interval).str.lower().value_counts().index}
    if None in months.values():
        return None
    count = profile.best("interval_count", profile.numbers())
    typical = profile.sample[column].groupby(profile.text(interval).str.lower().map(months)).median()
    if not count and len(typical) > 1 and typical.iloc[-1] < 2 * typical.iloc[0]:
        return amount  # yearly plans cost no more, so the amount is a month's already
    cases = " ".join(f"when {literal(value)} then {length:.4g}" for value, length in months.items())
    stated = f"coalesce(lower({identifier(interval)}), {literal(next(iter(months)))})"
    amount += f" / case {stated} {cases} else error({literal(f'a new {interval}')}) end"
    return f"{amount} / coalesce({identifier(count)}, 1)" if count else amount


def _months_in(interval: str) -> float | None:
    return next((months for word, months in MONTHS_BY_INTERVAL.items() if interval.startswith(word)), None)


def propose_export(proposal: Proposal, used: list[Profile]) -> None:
    """Each detail comes from one table, a CRM's before a billing system's, and never from a table of users."""
    churn, everything = proposal.churn.values, [snake_case(name) for each in used for name in each.names]

    def shortest(profile: Profile, name: str) -> str:
        # A scored table answers to the labelled one's name.
        table = churn["source"] if profile.name == churn.get("score") else profile.name
        return name if everything.count(snake_case(name)) <= 1 else f"{table}_{snake_case(name)}"

    describing = sorted(
        filter(_describes_customers, used), key=lambda each: each.section.values["kind"] != "attributes"
    )
    columns = {}
    for profile in reversed(describing):
        for name in reversed(profile.candidates("for_callers")):
            if _belongs_to_customer(profile, name):
                columns[names.rank(name, "for_callers") or 0] = shortest(profile, name)
    listed = [columns[place] for place in sorted(columns)]
    for profile in used:
        if "end_known_at" in (keys := profile.section.values) and keys["kind"] == "subscriptions" and "end" in keys:
            listed += [shortest(profile, keys[key]) for key in ("end_known_at", "end")]
    renewals = [section.values["renews_on"] for section in proposal.others if "renews_on" in section.values]
    listed = list(dict.fromkeys([*listed, *(shortest(used[0], name) for name in renewals)]))
    if listed:
        section = Section("export")
        section.set("columns", listed, "What `churn export` puts beside each customer.")
        proposal.others.append(section)


def _describes_customers(profile: Profile) -> bool:
    keys = profile.section.trial
    is_of_members = (
        keys["kind"] == "attributes"
        and "valid_from" not in keys
        and "customer" in keys
        and profile.repeats(keys["customer"]) > REPEATED
    )
    return keys["kind"] != "contacts" and "via" not in keys and not is_of_members


def _belongs_to_customer(profile: Profile, name: str) -> bool:
    """Unlike the name of a plan, of an event, or of the agent who took a ticket."""
    if not (customer := profile.section.trial.get("customer")):
        return True
    pairs = profile.sample[[customer, name]].dropna().drop_duplicates()
    return len(pairs) <= 1.5 * pairs[customer].nunique() and pairs[name].nunique() >= len(pairs) / 3
