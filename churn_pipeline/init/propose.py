"""`churn init`: from tables to a commented `churn.toml`. Names propose, the data decide, and the rest is asked."""

import tempfile
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

from churn_pipeline import layout
from churn_pipeline.errors import ChurnError
from churn_pipeline.history.contradictions import find_contradictions
from churn_pipeline.history.shapes import source_loader
from churn_pipeline.init import definition, events, labels, names, revenue, subscriptions
from churn_pipeline.init.definition import Activity, Candidate, Label
from churn_pipeline.init.links import Link, Linker, own_keys
from churn_pipeline.init.profile import REPEATED, Profile, Workspace, profile_table
from churn_pipeline.init.proposal import Asker, Proposal, Section, ask_nobody, asking
from churn_pipeline.init.states import States, describe_states, marks_of_last_rows
from churn_pipeline.init.static import propose_static, set_ignored
from churn_pipeline.init.subscriptions import Service
from churn_pipeline.init.tables import Table, excerpt, find_tables, whole_folder
from churn_pipeline.project import Project
from churn_pipeline.sources.names import fold, numbered
from churn_pipeline.sources.source import Source


def write_config(folder: Path, inputs: list[str], asker: Asker = ask_nobody) -> list[str]:
    """Writes `folder`/churn.toml, and returns the lines that say what was guessed and what is still open."""
    folder = folder.expanduser().resolve()
    file = folder / layout.CONFIG
    if file.exists():
        raise ChurnError(f"{file} exists, and is never overwritten. Move it away, or pass another --project.")
    with tempfile.TemporaryDirectory(prefix="churn-init-") as scratch:
        proposal = _Proposer(Workspace(folder, Path(scratch), asker)).propose(find_tables(folder, inputs))
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as config:
            config.write(proposal.as_toml())
    except OSError as fault:
        raise ChurnError(f"{file} cannot be written: {fault.strerror}.") from None
    guesses = [line for section in proposal.sections for line in section.guesses()]
    questions = [f"Question: {question}" for section in proposal.sections for question in section.questions]
    waiting = [f"Runs stop until these are answered in {layout.CONFIG}."] if questions else []
    return [*guesses, *proposal.remarks, *questions, *waiting]


class _Proposer:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.proposal = Proposal(Section("churn", workspace.asker))
        self.churn = self.proposal.churn
        self.linker = Linker()
        self.used: list[Profile] = []
        self.offers: list[str] = []
        self.unread: list[str] = []

    def propose(self, tables: list[Table]) -> Proposal:
        profiles = definition.join_lookups(self._profile(tables), self.linker)
        chosen = definition.choose_definition(profiles, self.linker, self.proposal.remarks)
        chosen.profile.read_whole()
        self._name_customer(chosen, profiles)
        base = self._define(chosen)
        if isinstance(chosen.shape, Activity):
            hints = [*definition.hints_at_endings(chosen.profile, profiles, self.linker), *self.unread]
            definition.ask_about_inactivity(self.churn, chosen.profile, hints)
        self._add_others(chosen, profiles, base)
        revenue.propose_revenue(self.proposal, self.used)
        revenue.propose_export(self.proposal, self.used)
        revenue.propose_campaign(self.proposal, self.used, self.offers)
        self.proposal.sources = [profile.section for profile in self.used]
        return self.proposal

    def _profile(self, tables: list[Table]) -> list[Profile]:
        by_columns: dict[frozenset[str], list[Profile]] = {}
        for table, name in zip(tables, numbered([table.name for table in tables], "{}_{}"), strict=True):
            try:
                profile = self._read(replace(table, name=name))
                by_columns.setdefault(frozenset(map(fold, profile.names)), []).append(profile)
            except ChurnError as fault:
                # Without it, another table would be taken to define churn.
                if len(tables) == 1 or names.fits(name, "subscription_table"):
                    raise
                self.proposal.leave_out(table.name, str(fault))
                self.unread.append(f"{table.name} could not be read.")
        profiles = []
        for alike in by_columns.values():
            # Such as jan.csv and feb.csv.
            joined = whole_folder(self.workspace.folder, [profile.table for profile in alike]) if alike[1:] else None
            is_free = joined and joined.name not in {table.name for table in tables}
            profiles += [profile_table(joined, self.workspace)] if joined and is_free else alike
        return profiles

    def _read(self, table: Table) -> Profile:
        """A large log is known well enough by its newest files, unless anything in them needs a second look."""
        if newest := excerpt(table, self.workspace.scratch):
            with suppress(ChurnError):
                profile = profile_table(newest, replace(self.workspace, asker=ask_nobody))
                if definition.is_plain_log(profile) and not (profile.section.questions or profile.unreadable):
                    profile.workspace, profile.section.asker = self.workspace, self.workspace.asker
                    return profile
        return profile_table(table, self.workspace)

    def _project(self) -> Project:
        return self.workspace.project({each.name: each.keys for each in self.used}, self.churn.trial)

    def _load(self, profile: Profile) -> Source | None:
        """As a run would, or else the faults become questions."""
        with asking(profile.section):
            return source_loader(self._project())(profile.name)
        return None

    # The table that defines churn

    def _name_customer(self, chosen: Candidate, profiles: list[Profile]) -> None:
        profile, options = chosen.profile, chosen.customers
        self.used.append(profile)
        if not options:
            return
        is_of_one_order = isinstance(chosen.shape, Activity) and profile.repeats(options[0]) <= REPEATED
        needs_owner = is_of_one_order or not (profile.named_customers() or isinstance(chosen.shape, Label))
        if needs_owner and (found := self.linker.owner_table(profile, options[0], profiles)):
            link, owner = found
            profile.section.set("via", link.via, f"{link.target.name} says whose each {link.column} is.")
            _set_customer(link.target, owner)
            self.used.append(link.target)
            return
        if is_of_one_order:
            options = [name for name in profile.named_customers() if profile.repeats(name) > REPEATED] or options
        if isinstance(chosen.shape, Activity):
            options = [name for name in options if not events.is_of_one_day(profile, name)] or options
        is_pointed_to = partial(self.linker.is_pointed_to, profile, profiles=profiles)
        pointed_to = list(filter(is_pointed_to, options)) if options[1:] else []
        rivals = definition.rival_customers(profile, options[0]) if profile.named_customers() else []
        options = pointed_to[:1] or [*options, *rivals]
        if is_of_one_order and profile.repeats(options[0]) <= REPEATED:
            question = f"Does {options[0]} name the customer? Hardly any has two rows, so nearly all would churn."
        elif not options[1:] and _is_bare_number(profile, options[0]) and not is_pointed_to(options[0]):
            question = f"Does {options[0]} name the customer? It may as well be a count or an amount."
        elif options[1:] and (rivals or not profile.named_customers()):
            question = f"Which column of {profile.name} names the customer: {names.listing(options)}?"
        else:
            _set_customer(profile, options[0])
            return
        profile.section.ask_for("customer", question, {f"{name} does": name for name in options})

    def _define(self, chosen: Candidate) -> Source | None:
        """Returns the table's rows, if they can be read yet."""
        profile, shape, churn = chosen.profile, chosen.shape, self.churn
        match shape:
            case Label():
                churn.set("definition", "labelled", "The table says who churned, and not when.")
                churn.set("source", profile.name)
                self.offers += labels.propose_arms(profile)
                labels.describe_labelled(churn, profile, shape.column)
                return self._load(profile)
            case Activity():
                churn.set("definition", "inactivity", "Nothing marks an ending, so churn is a window with no event.")
                churn.set("source", profile.name)
                churn.set("window", "3 months")
                churn.set("active_within", "6 months")
                events.describe_events(profile, churn)
                if base := self._settle(profile):
                    events.propose_lengths(churn, profile, base)
                return base
        churn.set("definition", "subscription", "Its rows say when service starts and ends.")
        churn.set("source", profile.name)
        churn.set("window", "3 months")
        if isinstance(shape, States):
            describe_states(profile, shape)
        else:
            subscriptions.describe_subscriptions(profile, shape)
        if "end" in profile.section.trial:
            with asking(profile.section):
                subscriptions.propose_endings(profile, profile.load())
        if base := self._settle(profile):
            subscriptions.propose_window(churn, profile, base)
        if isinstance(shape, Service):
            propose_static(profile, base, base)
        subscriptions.ask_about_reasons(churn, profile)
        return base

    def _settle(self, profile: Profile) -> Source | None:
        """Answers or asks what would stop a run, one at a time, as each answer changes the rows."""
        seen = set()
        while source := self._load(profile):
            sources = {each.name: each for each in (self._load(self.used[0]), source) if each}
            found = [each for each in find_contradictions(self._project(), sources) if each.source == profile.name]
            if not (fault := next((each for each in found if each.stops and each.found not in seen), None)):
                return source
            seen.add(fault.found)
            if fault.is_settled:
                profile.section.take(fault.remedies[0], fault.found[0].upper() + fault.found[1:])
            # One that depends on an open question is left for the first run to find.
            elif not any(profile.section.is_open(key) for remedy in fault.remedies for key in remedy.keys):
                profile.section.ask(f"In {profile.name}, {fault.found}", fault.remedies)
        return None

    # The other tables

    def _add_others(self, chosen: Candidate, profiles: list[Profile], base: Source | None) -> None:
        defining, root = chosen.profile, self.used[-1]  # the root names the customer
        others = [each for each in profiles if each not in self.used and not self._add_to_score(each, defining)]
        if rest := [each for each in others if definition.is_rest_of(each, chosen, self.linker)]:
            _ask_about_rest(defining, rest)
            others = [each for each in others if each not in rest]
        customer = root.section.trial.get("customer")
        links = self.linker.tree(root, customer, others) if customer in root.names else {}
        for profile in others:
            if profile not in links:
                self.proposal.leave_out(profile.name, f"no column is known to hold the customer ids of {root.name}.")
        targets = {link.target for link in links.values() if (link.target, link.key) != (root, customer)}
        for profile, link in links.items():
            if link.target not in self.used:
                self.proposal.leave_out(profile.name, f"it reaches the customers only through {link.target.name}.")
            else:
                self._add(
                    link, is_direct=(link.target, link.key) == (root, customer), is_target=profile in targets, base=base
                )
        is_prepaid = isinstance(chosen.shape, States) and "end_known_at" in chosen.shape.keys
        if is_prepaid and (failed := events.failed_attempts(defining)):
            self._add_failed_payments(defining, failed)

    def _add_to_score(self, profile: Profile, labelled: Profile) -> bool:
        """Adds it, and says so, if it has the columns of the labelled table and no label."""
        label = self.churn.trial.get("label")
        if not label or "score" in self.churn.values or not labels.is_table_to_score(profile, labelled, label):
            return False
        self.churn.set("score", profile.name, "It has the same columns and no label.")
        if customer := labelled.section.values.get("customer"):
            _set_customer(profile, customer)
        labels.ignore_outcomes(profile, label)
        self.used.append(profile)
        return True

    def _add(self, link: Link, is_direct: bool, is_target: bool, base: Source | None) -> None:
        profile, section = link.table, link.table.section
        kind = _kind_of(profile, link.column, is_target)
        if self.churn.trial["definition"] == "labelled" and (
            kind != "attributes" or profile.repeats(link.column) > REPEATED
        ):
            self.proposal.leave_out(profile.name, "a label has no date, so these rows could come from after it.")
            return
        self.used.append(profile)
        why = f"{link.share:.0%} of its values are in {link.key} of {link.target.name}."
        section.set("customer" if is_direct else "via", link.column if is_direct else link.via, why)
        if link.differs_in_case or (is_direct and link.target.section.values.get("lowercase_ids")):
            for each in (profile, link.target) if is_direct else (profile,):
                each.section.set("lowercase_ids", True, "The letter case of the ids varies.")
        match kind:
            case "history":
                since = profile.best("valid_from", profile.times) or events.event_time(profile) or ""
                section.set("valid_from", since, "Rows are dated, and the latest past one applies.")
                later = [name for name in profile.others() if name in profile.times]
                set_ignored(
                    profile, {"These are filled in later.": later + marks_of_last_rows(profile, link.column, since)}
                )
            case "contacts":
                section.set("kind", "contacts")
                events.set_time(profile, events.event_time(profile) or "")
                self.offers += labels.propose_arms(profile)
                set_ignored(profile, {})
            case "events":
                if is_direct and (user := profile.best("user")) in own_keys(profile, link.column):
                    section.set("user", user, "How many of an account's users are active is a feature.")
                events.describe_events(profile)
            case _ if "label" in self.churn.trial:
                labels.ignore_outcomes(profile, self.churn.trial["label"])
            case _:
                set_ignored(profile, {})
                is_subscribed = self.churn.trial["definition"] == "subscription"
                propose_static(profile, self._load(profile), base if is_subscribed else None)
        self._settle(profile)

    def _add_failed_payments(self, payments: Profile, failed: str) -> None:
        name, keys = f"failed_{payments.name}", payments.section.values
        section = Section(f"sources.{name}")
        section.set("kind", "events", "The same table again, as failed payments are a feature.")
        for key in keys.keys() & {*payments.reading_keys, "customer", "via", "lowercase_ids"}:
            section.set(key, keys[key])
        profile = replace(payments, table=replace(payments.table, name=name), section=section)
        events.set_time(profile, events.event_time(profile) or keys["time"])
        section.set("where", f"({failed})")
        section.set("ignore", profile.others())
        self.used.append(profile)


def _is_bare_number(profile: Profile, name: str) -> bool:
    return profile.is_number(name) and not (profile.named_customers() or names.fits(name, "any_id"))


def _set_customer(profile: Profile, customer: str) -> None:
    profile.section.set("customer", customer)
    if profile.text(customer).dropna().head(1000).str.contains("@").mean() > 0.9:
        profile.section.set("lowercase_ids", True, "The ids are email addresses, whose letter case varies.")


def _ask_about_rest(defining: Profile, rest: list[Profile]) -> None:
    question = (
        f"Are the rows of {names.listing([each.name for each in rest])} more of those in {defining.name}? If so, save "
        "them as files with the same columns in one folder, and run `churn init` on that."
    )
    location = next(key for key in ("sheet", "table", "path") if key in defining.table.written)
    defining.section.ask_for(location, question, {f"only {defining.name} counts": defining.table.written[location]})


def _kind_of(profile: Profile, column: str, is_target: bool) -> str:
    """Of a table that does not define churn. "history" is attributes with `valid_from`."""
    time, is_log = events.event_time(profile), profile.is_named("event_table")
    if not time:
        return "attributes"
    if is_target and not is_log:
        moves = any(profile.sample.groupby(key)[column].nunique().max() > 1 for key in own_keys(profile, column))
        return "history" if moves or profile.best("valid_from", profile.times) else "attributes"
    is_outreach = names.fits(time, "contacted") or (profile.is_named("contact_table") and not profile.best("metered"))
    may_be_test = not any(map(profile.is_named, ("party_table", "sales_table", "usage_table")))
    if is_outreach or (may_be_test and labels.find_arms(profile)):
        return "contacts"
    if profile.repeats(column) > 1 and profile.best("valid_from", profile.times):
        return "history"
    return "events" if is_log or profile.repeats(column) > REPEATED else "attributes"
