"""Proposals for the call list: a campaign to fill in, and what callers need beside each id."""

from churn_pipeline.init import names
from churn_pipeline.init.column import Column
from churn_pipeline.init.profile import Profile
from churn_pipeline.init.proposal import Proposal, Section
from churn_pipeline.quoting import inline_toml
from churn_pipeline.sources import vocabulary
from churn_pipeline.sources.names import snake_case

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
        f"{each.name}_{snake_case(name)}": name for each in filter(_describes_customers, used) for name in each.columns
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


def propose_export(proposal: Proposal, used: list[Profile]) -> None:
    churn, everything = proposal.churn.values, [snake_case(name) for each in used for name in each.columns]

    def shortest(table: str, name: str) -> str:
        table = churn["source"] if table == churn.get("score") else table  # it answers to the labelled one's name
        return name if everything.count(snake_case(name)) <= 1 else f"{table}_{snake_case(name)}"

    keys = used[0].section.values
    dates = [keys["end_known_at"], keys["end"]] if {"start", "end", "end_known_at"} <= keys.keys() else []
    dates += [section.values["renews_on"] for section in proposal.others if "renews_on" in section.values]
    listed = [shortest(column.table, column.name) for column in _contact_details(used)]
    if listed := list(dict.fromkeys([*listed, *(shortest(used[0].name, name) for name in dates)])):
        section = Section("export")
        section.set("columns", listed, "What `churn export` puts beside each customer.")
        proposal.others.append(section)


def _contact_details(used: list[Profile]) -> list[Column]:
    """Each comes from one table, a CRM's before a billing system's, and never from a table of users."""
    found: dict[int, Column] = {}
    for profile in sorted(filter(_describes_customers, used), key=lambda each: each.keys["kind"] != "attributes"):
        for column in profile.candidates("for_callers"):
            if _belongs_to_customer(profile, column):
                found.setdefault(names.rank(column.name, "for_callers") or 0, column)
    return [found[rank] for rank in sorted(found)]


def _describes_customers(profile: Profile) -> bool:
    keys = profile.section.trial
    is_of_members = (
        keys["kind"] == "attributes" and "valid_from" not in keys and "customer" in keys and profile.owner.repeats
    )
    return keys["kind"] != "contacts" and "via" not in keys and not is_of_members


def _belongs_to_customer(profile: Profile, column: Column) -> bool:
    """Unlike the name of a plan, of an event, or of the agent who took a ticket."""
    if not (customer := profile.section.trial.get("customer")):
        return True
    pairs = profile.sample[[customer, column.name]].dropna().drop_duplicates()
    return len(pairs) <= 1.5 * pairs[customer].nunique() and pairs[column.name].nunique() >= len(pairs) / 3
