"""`churn compare`: a config against another and against plain rules, on the past. It writes only to the cache."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from datetime import UTC, date, datetime
from pathlib import Path

import pandas as pd

from churn_pipeline import layout
from churn_pipeline.campaign.contacts import PastContacts, last_contacts
from churn_pipeline.campaign.effect import Z_95
from churn_pipeline.campaign.ledger import Ledger
from churn_pipeline.config import Config, Offer
from churn_pipeline.dates import local_date, monthly_cutoffs, months_before
from churn_pipeline.errors import ChurnError, TooLittleHistory, print_line
from churn_pipeline.history.history import History, load_history
from churn_pipeline.money import whole_amount
from churn_pipeline.project import Project
from churn_pipeline.scoring.month import inputs_digest
from churn_pipeline.scoring.replay import RULE, Contender, auc_difference, difference, scored_month
from churn_pipeline.scoring.yardsticks import BEST_COLUMN
from churn_pipeline.warehouse.record import read_ledger

DEFAULT_MONTHS = 6


@dataclass(frozen=True)
class Comparison:
    table: pd.DataFrame  # a row for each contender, this project's config first
    cutoffs: list[date]
    lines: list[str]

    def __str__(self) -> str:
        return "\n".join(self.lines)

    __repr__ = __str__


@dataclass(frozen=True)
class _Side:
    """One config, and its scored months."""

    name: str
    history: History
    months: dict[date, pd.DataFrame]

    @property
    def config(self) -> Config:
        return self.history.project.config

    @property
    def offers(self) -> dict[str, Offer]:
        return self.config.campaign.all_offers if self.config.campaign else {}


def compare(
    project: Project, other: Path | None, start: date | None, end: date | None, say: Callable[[str], None] = print_line
) -> Comparison:
    projects = {layout.CONFIG: project} | ({_name_of(other): _open_other(project, other)} if other else {})
    now = datetime.now(UTC)
    ledger, today = read_ledger(project.record, now), local_date(now, project.config.timezone)
    say("Loading the sources")
    sides = [_Side(name, load_history(_on_labels(each), today), {}) for name, each in projects.items()]
    cutoffs, notes = _cutoffs(sides[0].history, start, end)
    for cutoff in cutoffs:
        try:
            scored = [scored_month(side.history, ledger, cutoff, say) for side in sides]
        except TooLittleHistory as fault:
            notes.append(f"Skipped {cutoff}. {fault}")
            continue
        for side, rows in zip(sides, scored, strict=True):
            side.months[cutoff] = rows
    if not (cutoffs := list(sides[0].months)):
        raise TooLittleHistory("No month could be replayed.", *notes)

    table = _table(sides, _replayed(sides, ledger))
    notes = [*_caveats(sides, ledger), *notes]
    return Comparison(table, cutoffs, [_heading(sides[0]), "", *_findings(sides[0].config, table), "", *notes])


def _name_of(other: Path) -> str:
    return str(other.resolve()) if other.name == layout.CONFIG else other.name


def _open_other(project: Project, file: Path) -> Project:
    """Its paths start from the project's folder, whose cache it shares."""
    if (project.folder / file).is_dir():
        raise ChurnError(f"{file} is a folder. Name a changed copy of churn.toml, such as other.toml.")
    if not (found := next((each for each in (file, project.folder / file) if each.is_file()), None)):
        raise ChurnError(f"There is no {file}. Copy churn.toml to it, and change what you want to try.")
    if (theirs := _feature_texts(found.parent)) and theirs != _feature_texts(project.folder):
        raise ChurnError(
            f"{file} would use this project's features/, and not the one beside it. Copy it here, and name its "
            "feature files in `features` under its [model]."
        )
    other, own = Project.open(project.folder, found), project.config
    if other.config.churn != own.churn:
        raise ChurnError(
            f"{file} defines churn differently, so the two have no outcome in common. Keep [churn] as it is."
        )
    if bool(other.config.campaign) != bool(own.campaign) or not (
        own.campaign or bool(own.revenue) == bool(other.config.revenue)
    ):
        raise ChurnError(f"Only one of churn.toml and {file} counts money. Give both a [campaign].")
    return other


def _feature_texts(folder: Path) -> dict[str, bytes]:
    return {file.name: file.read_bytes() for file in folder.glob("features/*.sql")}


def _on_labels(project: Project) -> Project:
    """A table that is only scored has no outcomes, so the labelled one is replayed."""
    config = project.config
    sources = {name: source for name, source in config.sources.items() if name != config.churn.score}
    update = {"churn": config.churn.model_copy(update={"score": None}), "sources": sources}
    return replace(project, config=config.model_copy(update=update)) if config.churn.score else project


def _cutoffs(history: History, start: date | None, end: date | None) -> tuple[list[date], list[str]]:
    """The months whose outcomes are known, and a note on any others."""
    churn = history.project.config.churn
    if not churn.is_dated:
        note = "A labelled table has no dates, so --from and --to play no part."
        return [history.latest_cutoff()], [note] if start or end else []
    newest = history.latest_cutoff()
    while churn.window_at(newest).closes > history.complete_until():
        newest = months_before(newest, 1)
    last = end or max(newest, start or newest)
    first = start or months_before(min(last, newest).replace(day=1), DEFAULT_MONTHS - 1)
    if not (asked := monthly_cutoffs(first, last)):
        raise ChurnError(f"No 1st of a month lies from {first} to {last}. Give --from on or before --to.")
    note = f"The newest month whose outcome the data hold is {newest}"
    if asked[0] > newest:
        raise ChurnError(f"{note}. Give an earlier --from.")
    if asked[-1] <= newest:
        return asked, []
    return [each for each in asked if each <= newest], [f"{note}, so later ones are left out."]


def _replayed(sides: list[_Side], ledger: Ledger) -> dict[str, Contender]:
    """The configs, and then each rule under the first config that has it."""
    first = min(sides[0].months)
    contenders: dict[str, Contender] = {}
    for side in sides:
        earlier = pd.Series(dtype="datetime64[us]")
        if side.config.churn.is_dated:
            earlier = last_contacts(PastContacts.before(side.history, ledger, first), ledger, first)
        model, rules = Contender(side.config.campaign, earlier), {}
        for rule in _rules_of(side, sides[0]):
            rules[rule if rule not in contenders else f"{rule} ({side.name})"] = replace(
                model, rule=rule, contacts=[], aucs=[]
            )
        for cutoff, rows in side.months.items():
            truth = _truth(sides, side, cutoff)
            size = model.play(cutoff, rows, truth)
            for each in rules.values():
                each.play(cutoff, rows, truth, size)
        contenders |= {side.name: model} | rules
    return {side.name: contenders[side.name] for side in sides} | contenders


def _rules_of(side: _Side, first: _Side) -> list[str]:
    """Those that rank anyone. Of the other config's, only those that it adds."""
    ranking = [name for rows in side.months.values() for name in rows if name.startswith(RULE) and rows[name].count()]
    added = [RULE + name for name, sql in side.config.model.rules.items() if first.config.model.rules.get(name) != sql]
    return [name for name in dict.fromkeys(ranking) if side is first or name in added]


def _valuer(sides: list[_Side]) -> _Side:
    """Whose values judge both: the first that has one for each customer."""
    is_flat = [bool(each.config.campaign and isinstance(each.config.campaign.customer_value, float)) for each in sides]
    return sides[is_flat.index(False) if False in is_flat else 0]


def _rater(sides: list[_Side], side: _Side, offer: str) -> _Side:
    """Whose save rate judges an offer. Where both make it at one cost, that is the first to have measured it."""
    costs = {"offer_cost", "offer_paid", "contact_cost"}
    terms = side.offers[offer].model_dump(include=costs)
    alike = [each for each in sides if offer in each.offers and each.offers[offer].model_dump(include=costs) == terms]
    return next((each for each in alike if _is_measured(each.config)), alike[0])


def _is_measured(config: Config) -> bool:
    return bool(config.campaign and config.campaign.save_rate == "measured")


def _truth(sides: list[_Side], side: _Side, cutoff: date) -> pd.DataFrame:
    """One yardstick for all, or a config would win by assuming more."""

    def rates(of: _Side, offer: str) -> pd.Series:
        return of.months[cutoff][f"reduction_{list(of.offers).index(offer)}"] / of.months[cutoff].risk

    own = side.months[cutoff]
    truth = sides[0].months[cutoff][["churned", "risk"]].reindex(own.index)
    truth = truth.assign(value=_valuer(sides).months[cutoff].value).fillna(own[["churned", "risk", "value"]])
    for place, offer in enumerate(side.offers):
        judged = rates(_rater(sides, side, offer), offer).reindex(own.index)
        truth[f"save_rate_{place}"] = judged.fillna(rates(side, offer))
    return truth


def _table(sides: list[_Side], contenders: dict[str, Contender]) -> pd.DataFrame:
    everyone = pd.concat([rows.risk for side in sides for rows in side.months.values()]).index.unique()
    results, rows = {name: each.by_customer(everyone) for name, each in contenders.items()}, []
    for name, own in results.items():
        gap, error = difference(own, results[layout.CONFIG])
        auc_gap, auc_error = auc_difference(contenders[name], contenders[layout.CONFIG])
        rows.append(
            {
                "contender": name,
                "contact_count": int(own.contacts.sum()),
                "repeat_count": int((own.contacts - 1).clip(0).sum()),
                "leavers_reached": int(own.is_leaver.sum()),
                "cost": float(own.cost.sum()),
                "profit": float(own.profit.sum()),
                "difference": gap,
                "difference_low": gap - Z_95 * error,
                "difference_high": gap + Z_95 * error,
                "auc": contenders[name].auc()[0],
                "auc_difference_low": auc_gap - Z_95 * auc_error,
                "auc_difference_high": auc_gap + Z_95 * auc_error,
            }
        )
    table, config = pd.DataFrame(rows), sides[0].config
    if config.campaign:
        return table
    table = table.drop(columns="cost")
    return table.rename(columns={"profit": "value_reached"}) if config.revenue else table.drop(columns="profit")


def _heading(side: _Side) -> str:
    rows, cutoffs = pd.concat([rows.churned for rows in side.months.values()]), list(side.months)
    leavers = f"{rows.index[rows == 1].nunique():,} of {rows.index.nunique():,} customers left"
    if not side.config.churn.is_dated:
        return f"One list from the labelled table, in which {leavers}. Each was scored by a model that never saw them."
    months = f"{len(cutoffs)} months, from {cutoffs[0]} to {cutoffs[-1]}" if cutoffs[1:] else str(cutoffs[0])
    counts = "once, however often they are listed" if side.config.campaign else "on each list that holds them"
    return f"Replayed {months}, in which {leavers}. Each leaver counts {counts}."


def _findings(config: Config, table: pd.DataFrame) -> Iterator[str]:
    """The table as text, and a verdict on each contender."""

    def amount(value: float) -> str:
        return whole_amount(value, config.currency if config.campaign or config.revenue else None)

    counts = {"contact_count": "contacts", "repeat_count": "repeats", "leavers_reached": "leavers"}
    shown = table[list(counts)].map("{:,}".format).rename(columns=counts)
    if not table.repeat_count.any():
        shown = shown.drop(columns="repeats")
    if config.campaign:
        shown = shown.assign(cost=table.cost.map(amount), profit=table.profit.map(amount))
    elif config.revenue:
        shown["their value"] = table.value_reached.map(amount)
    rivals = table[1:]
    shown["difference"] = rivals.difference.map(lambda gap: ("+" if round(gap) > 0 else "") + amount(gap))
    shown["95% interval"] = rivals.difference_low.map(amount) + " to " + rivals.difference_high.map(amount)
    shown["AUC"] = table.auc.map("{:.3f}".format, na_action="ignore")
    spaced = shown.astype(object).fillna("").set_axis(table.contender.to_list()).rename(columns=" {}".format)
    yield from (line.rstrip() for line in spaced.to_string().splitlines())
    yield ""
    verb, noun = ("earns", "") if config.campaign else ("reaches", " in value" if config.revenue else " leavers")
    for row in rivals.itertuples():
        name = f"The rule “{row.contender.removeprefix(RULE)}”" if row.contender.startswith(RULE) else row.contender
        if row.difference_low > 0 or row.difference_high < 0:
            way = "more" if row.difference > 0 else "fewer" if noun == " leavers" else "less"
            yield f"{name} {verb} about {amount(abs(row.difference))} {way}{noun} than {layout.CONFIG}."
        elif row.difference_low == row.difference_high:
            yield f"{name} does exactly as well as {layout.CONFIG}."
        else:
            yield f"{name} does not clearly differ from {layout.CONFIG}."
        if not row.contender.startswith(RULE) and row.auc_difference_low < row.auc_difference_high:
            interval = f"95% interval {row.auc_difference_low:+z.3f} to {row.auc_difference_high:+z.3f}"
            yield f"Its AUC differs by {row.auc - table.auc[0]:+z.3f} ({interval})."


def _caveats(sides: list[_Side], ledger: Ledger) -> Iterator[str]:
    own, config = sides[0], sides[0].config
    newest = own.months[max(own.months)]
    if len(sides) > 1 and len({inputs_digest(each.history, ledger, max(own.months)) for each in sides}) == 1:
        yield (
            f"{sides[1].name} has the same settings and features as {layout.CONFIG}, so they cannot differ. To try a "
            "feature on one side, keep its file outside features/ and add it to `features` under that side's [model]."
        )
    if best := newest.attrs["best_column"]:
        part = "month" if config.churn.is_dated else "part"
        yield f"The {BEST_COLUMN} is chosen on each {part}'s training rows. For the last: {best.split(': ', 1)[1]}."
    if not config.model.rules:
        yield "To compare with what you do today, write it as SQL under [model.rules] in churn.toml."
    for side in sides:
        for name in side.config.model.rules:
            if not any(rows[RULE + name].count() for rows in side.months.values()):
                yield f"The rule “{name}” of {side.name} ranks nobody above anybody else, so it is left out."
    if not config.campaign:
        yield "Each list is a tenth of the customers. Add [campaign] to compare in profit, and to set a cooldown."
        return
    yield "The intervals allow for chance in who leaves. They take the save rates as true."
    if any(_is_measured(each.config) for each in sides):
        yield "Measured save rates are estimates, and their errors favour a list that was ranked by them."
    if any(each.config.campaign and each.config.campaign.control_share for each in sides):
        yield "Nobody is held back as a control here."
    if config.campaign.exclude_when:
        yield "exclude_when applies only as far as the past is dated."
    yield from _differing_assumptions(sides)
    if config.churn.is_dated:
        made = PastContacts.before(own.history, ledger, config.churn.window_at(max(own.months)).ends).made
        was_contacted = (made.contacted_at >= pd.Timestamp(min(own.months))).any()
    else:
        was_contacted = any(source.offer for source in config.sources.values())
    if was_contacted:
        yield "Customers whom your real contacts kept count as stayers, which understates any list that has them."


def _differing_assumptions(sides: list[_Side]) -> Iterator[str]:
    own, other = sides[0], sides[-1]
    values = [(each.config.campaign and each.config.campaign.customer_value, each.config.revenue) for each in sides]
    if values[0] != values[-1]:
        yield f"The two value customers differently, and both are judged by the values of {_valuer(sides).name}."
    for name, offer in other.offers.items():
        known, rater = own.offers.get(name), _rater(sides, other, name)
        is_alike = known and known.assumed_save_rate == offer.assumed_save_rate
        if is_alike and _is_measured(own.config) == _is_measured(other.config):
            continue
        if known and rater is _rater(sides, own, name):
            yield f"The two differ in the save rate of “{name}”, and both are judged by that of {rater.name}."
        else:
            yield f"“{name}” has its own terms and save rate in {other.name}. The replay cannot check that rate."
