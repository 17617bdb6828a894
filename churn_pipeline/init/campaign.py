"""Proposals for the list: what a customer may be worth, and what callers need beside each id."""

from churn_pipeline.campaign.units import CURRENCY, MONEY, MONTHS_BY_PERIOD, PERIOD, factor
from churn_pipeline.init.profile import Profile, best_named, matching
from churn_pipeline.init.proposal import Proposal
from churn_pipeline.quoting import identifier
from churn_pipeline.sources.names import snake_case

FOR_CALLERS = (
    "^(company|account|organi[sz]ation|business)(_name)?$",
    "^((contact|customer|full|billing)_)?name$",
    "(^|_)(phone|mobile|telephone)(_number)?$",
    "(^|_)e_?mail(_address)?$",
)
MONTHLY = "monthly_amount"


def amount_of(profile: Profile) -> str | None:
    return best_named(profile.numbers(), ["^mrr$", "^(amount|total)$", MONEY.pattern])


def propose_monthly_amount(profile: Profile) -> None:
    """A yearly plan's amount is twelve months' worth."""
    amount, period = amount_of(profile), best_named(profile.others(), [PERIOD.column.pattern])
    if not amount or not period or PERIOD.settled.search(snake_case(amount)):
        return
    periods = profile.sample[period].astype("str").str.lower()
    typical = profile.sample[amount].groupby(periods).median()[periods.value_counts().index].to_dict()
    if set(typical) <= set(MONTHS_BY_PERIOD) and PERIOD.is_mixed(typical):
        monthly = f"{identifier(amount)} {factor(PERIOD, period, list(typical), profile.others())}"
        profile.section.set("derive", {MONTHLY: monthly}, f"{amount} is for a whole {period}, so this is a month's.")


def value_example(profile: Profile) -> str:
    """SQL for `customer_value`, or nothing where no column holds money."""
    keys, amount = profile.section.values, amount_of(profile)
    amount = next(iter(keys.get("derive", {})), amount)
    if not amount or (keys["kind"] == "subscriptions" and amount not in keys.get("static", [])):
        return ""
    feature = f"{profile.table.name}_{snake_case(amount)}"
    examples = {"subscriptions": f"12 * {feature}_sum_live", "events": f"0.3 * {feature}_sum_3m"}
    return examples.get(keys["kind"], "")


def ask_about_currencies(profile: Profile) -> None:
    amount, currency = amount_of(profile), best_named(profile.others(), [CURRENCY.column.pattern])
    if amount and currency and profile.sample[currency].astype("str").str.lower().nunique() > 1:
        profile.section.questions.append(
            f"What are the rates between the values of {currency}? A customer_value that uses {amount} needs "
            "them, and `churn check` will say where to put them."
        )


def propose_export(proposal: Proposal, profiles: list[Profile]) -> None:
    """Each detail comes from one table, a CRM's before a billing system's."""
    used = [each for each in profiles if each.section in proposal.sources and each.section.values["kind"] != "contacts"]
    used.sort(key=lambda each: each.section.values["kind"] != "attributes")
    names = [snake_case(name) for each in used for name in each.names]

    def shortest(profile: Profile, name: str) -> str:
        # A scored table answers to the labelled one's name.
        churn = proposal.churn.values
        table = churn["source"] if profile.table.name == churn.get("score") else profile.table.name
        return name if names.count(snake_case(name)) == 1 else f"{table}_{snake_case(name)}"

    columns = []
    for pattern in FOR_CALLERS:
        found = [(each, name) for each in used for name in matching(each.others(), pattern) if not is_code(each, name)]
        columns += [shortest(each, name) for each, name in found[:1]]
    for each in used:
        if "end_known_at" in each.section.values:
            columns += [shortest(each, each.section.values[key]) for key in ("end_known_at", "end")]
    if columns:
        proposal.export.set("columns", columns, "What `churn export` puts beside each customer.")


def is_code(profile: Profile, name: str) -> bool:
    """Shopify calls an order's number its Name."""
    return bool(profile.sample[name].dropna().astype(str).str.startswith("#").all())
