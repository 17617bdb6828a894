"""The steps of `churn init`, in order."""

from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory

from churn_pipeline import layout
from churn_pipeline.errors import ChurnError
from churn_pipeline.history.contradictions import find_contradictions
from churn_pipeline.history.shapes import source_loader
from churn_pipeline.init import events, labels, names, subscriptions
from churn_pipeline.init.campaign import propose_campaign, propose_export
from churn_pipeline.init.column import Column
from churn_pipeline.init.customer import choose_customer, set_customer
from churn_pipeline.init.definition import Activity, Candidate, Wish, choose_definition, find_candidates, join_endings
from churn_pipeline.init.labels import Label
from churn_pipeline.init.links import Catalog, Link, own_keys
from churn_pipeline.init.profile import Profile, Workspace, profile_table
from churn_pipeline.init.proposal import Asker, Proposal, Section, ask_nobody, asking
from churn_pipeline.init.revenue import propose_revenue
from churn_pipeline.init.states import States, describe_states
from churn_pipeline.init.static import marks_of_last_rows, propose_static, set_ignored
from churn_pipeline.init.subscriptions import Service
from churn_pipeline.init.tables import Table, excerpt, find_tables, whole_folder
from churn_pipeline.init.timeline import Timeline
from churn_pipeline.init.unexplained_tables import ask_about_definition, ask_about_pause_table, ask_about_rest
from churn_pipeline.init.unexplained_values import ask_about_columns
from churn_pipeline.project import Project
from churn_pipeline.sources.names import fold, numbered
from churn_pipeline.sources.source import Source


def write_config(folder: Path, inputs: list[str], asker: Asker = ask_nobody, wish: Wish | None = None) -> list[str]:
    """Writes `folder`/churn.toml, and returns the lines that say what was guessed and what is still open."""
    folder = folder.expanduser().resolve()
    file = folder / layout.CONFIG
    if file.exists():
        raise ChurnError(f"{file} exists, and is never overwritten. Move it away, or pass another --project.")
    with TemporaryDirectory(prefix="churn-init-") as scratch:
        proposal = _Proposer(Workspace(folder, Path(scratch), asker)).propose(
            find_tables(folder, inputs), wish or Wish()
        )
    try:
        folder.mkdir(parents=True, exist_ok=True)
        with file.open("x", encoding="utf-8") as config:
            config.write(proposal.as_toml())
    except OSError as fault:
        raise ChurnError(f"{file} cannot be written: {fault.strerror}.") from None
    return proposal.summary()


class _Proposer:
    def __init__(self, workspace: Workspace) -> None:
        self.workspace = workspace
        self.churn = Section("churn", workspace.asker)
        self.proposal = Proposal(self.churn)
        self.used: list[Profile] = []  # the first defines churn
        self.offers: list[str] = []
        self.unread: list[str] = []

    def propose(self, tables: list[Table], wish: Wish) -> Proposal:
        catalog = Catalog(self._profile(tables))
        catalog.join_lookups()
        join_endings(catalog)

        candidates = [each for table in catalog.tables for each in find_candidates(table)]
        chosen = _read_whole(choose_definition(candidates, wish, catalog, self.proposal.remarks))
        customers = self._name_customer(chosen, catalog)
        base = self._define(chosen)
        if wish == Wish():
            ask_about_definition(self.churn, chosen, candidates, catalog, self.unread)

        others = [each for each in catalog.tables if each not in self.used and not self._add_to_score(each)]
        rest = ask_about_rest(chosen, others, candidates, catalog)
        rest += ask_about_pause_table(chosen, others, catalog)
        self._add_linked([each for each in others if each not in rest], customers, catalog, base)
        if isinstance(chosen.shape, States) and chosen.shape.is_prepaid:
            self._add_failed_payments(chosen.profile)

        propose_revenue(self.proposal, self.used)
        propose_export(self.proposal, self.used)
        propose_campaign(self.proposal, self.used, self.offers)
        self.proposal.sources = [profile.section for profile in self.used]
        return self.proposal

    # Reading

    def _profile(self, tables: list[Table]) -> list[Profile]:
        by_columns: dict[frozenset[str], list[Profile]] = {}
        for table, name in zip(tables, numbered([table.name for table in tables], "{}_{}"), strict=True):
            try:
                profile = self._read(replace(table, name=name))
                by_columns.setdefault(frozenset(map(fold, profile.columns)), []).append(profile)
            except ChurnError as fault:
                # Without it, another table would be taken to define churn.
                if len(tables) == 1 or names.fits(name, "subscription_table"):
                    raise
                self.proposal.leave_out(table.name, str(fault))
                self.unread.append(table.name)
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
                is_plain_log = any(each.is_plain_log for each in find_candidates(profile))
                if is_plain_log and not (profile.section.questions or profile.unreadable):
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

    def _settle(self, profile: Profile, asks: bool = True) -> Source | None:
        """Answers or asks what would stop a run, one at a time, as each answer changes the rows."""
        seen = set()
        while source := self._load(profile):
            sources = {each.name: each for each in (self._load(self.used[0]), source) if each}
            found = [each for each in find_contradictions(self._project(), sources) if each.source == profile.name]
            if self.churn.questions or self.used[0].section.questions:
                found = [each for each in found if not each.is_symptom]
            if not (fault := next((each for each in found if each.stops and each.found not in seen), None)):
                return source
            seen.add(fault.found)
            if fault.is_settled:
                profile.section.take(fault.remedies[0], fault.found[0].upper() + fault.found[1:])
            # One that depends on an open question is left for the first run to find.
            elif asks and not profile.section.would_clash(fault.remedies):
                profile.section.ask(f"In {profile.name}, {fault.found}", fault.remedies)
        return None

    # The table that defines churn

    def _name_customer(self, chosen: Candidate, catalog: Catalog) -> list[Column]:
        """Returns the column that does, which may be in another table, or all that might."""
        profile, options, are_events = chosen.profile, chosen.customers, isinstance(chosen.shape, Activity)
        self.used.append(profile)
        if not options:
            return []
        is_named = profile.customers or isinstance(chosen.shape, Label)
        needs_owner = not is_named or (are_events and not options[0].repeats)
        path = catalog.path_to_customers(profile, options[0]) if needs_owner else []
        for link in path:
            link.table.section.set("via", link.via, f"{link.target.name} says whose each {link.column} is.")
            self.used.append(link.target)
        if path and (owner := path[-1].owner):
            set_customer(path[-1].target, owner)
            return [owner]
        return choose_customer(profile, options, are_events, catalog)

    def _define(self, chosen: Candidate) -> Source | None:
        """Returns the table's rows, if they can be read yet."""
        profile, shape, churn = chosen.profile, chosen.shape, self.churn
        if isinstance(shape, Label):
            churn.set("definition", "labelled", "The table says who churned, and not when.")
            churn.set("source", profile.name)
            self.offers += labels.propose_arms(profile)
            labels.describe_labelled(churn, profile, shape)
            return self._load(profile)
        if isinstance(shape, Activity):
            churn.set("definition", "inactivity", "Nothing marks an ending, so churn is a window with no event.")
            churn.set_all(source=profile.name, window="3 months", active_within="6 months")
            events.describe_events(profile, churn)
        else:
            churn.set("definition", "subscription", "Its rows say when service starts and ends.")
            churn.set_all(source=profile.name, window="3 months")
            if isinstance(shape, States):
                describe_states(profile, shape)
            else:
                subscriptions.describe_subscriptions(profile, shape)
        if "end" in profile.section.trial:
            with asking(profile.section):
                subscriptions.propose_endings(profile, profile.load())
        self._settle(profile, asks=False)  # so that rows such as tests are gone before anything is asked about them
        ask_about_columns(churn, chosen)
        if base := self._settle(profile):
            propose_lengths = events.propose_lengths if isinstance(shape, Activity) else subscriptions.propose_window
            propose_lengths(churn, profile, base)
        if isinstance(shape, Service):
            propose_static(profile, base, base)
        return base

    # The other tables

    def _add_to_score(self, profile: Profile) -> bool:
        """Adds it, and says so, if it has the columns of the labelled table and no label."""
        labelled, label = self.used[0], self.churn.trial.get("label")
        if not label or "score" in self.churn.values or not labels.is_table_to_score(profile, labelled, label):
            return False
        self.churn.set("score", profile.name, "It has the same columns and no label.")
        for column in profile.columns.values():
            if fold(column.name) == fold(labelled.section.values.get("customer", "")):
                set_customer(profile, column)
        labels.ignore_outcomes(profile, label)
        self.used.append(profile)
        return True

    def _add_linked(
        self, tables: list[Profile], customers: list[Column], catalog: Catalog, base: Source | None
    ) -> None:
        root = next((each for each in self.used if "customer" in each.section.trial), self.used[0])
        links = catalog.tree(root, customers, tables) if customers else {}
        for table in (each for each in tables if each not in links):
            self.proposal.leave_out(table.name, f"no column is known to hold the customer ids of {root.name}.")
        targets = {link.target for link in links.values()}
        for table, link in links.items():
            kind = _kind_of(table, link.column, is_target=table in targets)
            if link.target not in self.used:
                self.proposal.leave_out(table.name, f"it reaches the customers only through {link.target.name}.")
            elif "label" in self.churn.trial and (kind != "attributes" or link.column.repeats):
                self.proposal.leave_out(table.name, "a label has no date, so these rows could come from after it.")
            else:
                self.used.append(table)
                # While it is open which column is the customer, only `via` is right whatever the answer.
                _set_link(link, is_direct=customers == [link.key])
                self._describe(table, kind, base)
                self._settle(table)

    def _describe(self, profile: Profile, kind: str, base: Source | None) -> None:
        section, time = profile.section, profile.event_time
        if kind == "history" and (since := profile.best("valid_from", profile.times) or time):
            section.set("valid_from", since, "Rows are dated, and the latest past one applies.")
            later = [each for each in profile.unused if each.has_dates]
            later += marks_of_last_rows(profile, Timeline(profile.owner, since))
            set_ignored(profile, {"These are filled in later.": later})
        elif kind == "contacts" and time:
            section.set("kind", "contacts")
            events.set_time(profile, time)
            self.offers += labels.propose_arms(profile)
            set_ignored(profile, {})
        elif kind == "events":
            if "customer" in section.values and (user := profile.best("user")) in own_keys(profile, profile.owner):
                section.set("user", user, "How many of an account's users are active is a feature.")
            events.describe_events(profile)
        elif label := self.churn.trial.get("label"):
            labels.ignore_outcomes(profile, label)
        else:
            set_ignored(profile, {})
            is_subscribed = self.churn.trial["definition"] == "subscription"
            propose_static(profile, self._load(profile), base if is_subscribed else None)

    def _add_failed_payments(self, payments: Profile) -> None:
        if not (failed := events.failed_attempts(payments)):
            return
        name, keys = f"failed_{payments.name}", payments.section.values
        section = Section(f"sources.{name}")
        section.set("kind", "events", "The same table again, as failed payments are a feature.")
        shared = {*payments.reading_keys, "customer", "via", "lowercase_ids"}
        section.set_all(**{key: value for key, value in keys.items() if key in shared})
        profile = replace(payments, table=replace(payments.table, name=name), section=section)
        events.set_time(profile, profile.event_time or profile.columns[keys["time"]])
        section.set_all(where=f"({failed})", ignore=profile.unused)
        self.used.append(profile)


def _read_whole(chosen: Candidate) -> Candidate:
    """An excerpt is not enough of the table that defines churn."""
    profile = chosen.profile
    if profile.table.whole:
        profile.table = profile.table.whole
        profile.read()
    return replace(chosen, customers=[profile.columns[each.name] for each in chosen.customers])


def _set_link(link: Link, is_direct: bool) -> None:
    why = f"{link.share:.0%} of its values are in {link.key} of {link.target.name}."
    link.table.section.set("customer" if is_direct else "via", link.column if is_direct else link.via, why)
    if link.differs_in_case or (is_direct and link.target.section.values.get("lowercase_ids")):
        for each in (link.table, link.target) if is_direct else (link.table,):
            each.section.set("lowercase_ids", True, "The letter case of the ids varies.")


def _kind_of(profile: Profile, owner: Column, is_target: bool) -> str:
    """Of a table that does not define churn. "history" is attributes with `valid_from`."""
    if not (time := profile.event_time):
        return "attributes"
    is_log, has_validity = profile.is_named("event_table"), profile.best("valid_from", profile.times)
    if is_target and not is_log:
        changes_hands = any(owner.varies_within(key.values) for key in own_keys(profile, owner))
        return "history" if changes_hands or has_validity else "attributes"
    is_outreach = time.fits("contacted") or (profile.is_named("contact_table") and not profile.best("metered"))
    may_be_test = not profile.is_named("party_table", "sales_table", "usage_table")
    if is_outreach or (may_be_test and labels.find_control(profile)):
        return "contacts"
    if owner.rows_per_value > 1 and has_validity:
        return "history"
    return "events" if is_log or owner.repeats else "attributes"
