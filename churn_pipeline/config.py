"""`churn.toml`: its keys, their defaults and the rules between them."""

import re
from datetime import date
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from pydantic import (
    AfterValidator,
    BaseModel,
    ByteSize,
    ConfigDict,
    Field,
    PlainSerializer,
    PlainValidator,
    field_serializer,
    model_validator,
)

from churn_pipeline.dates import Span, Window

Length = Annotated[Span, PlainValidator(Span.parse), PlainSerializer(str)]
Money = Annotated[float, Field(ge=0, allow_inf_nan=False)]
Share = Annotated[float, Field(ge=0, le=1)]

STORE_URL = re.compile("(s3|gs|az)://?")
USER_FEATURES = "features/*.sql"
ONLY_OFFER = "offer"  # the name of a campaign's one offer, where it names none

# The keys that each kind of source needs, then those that it may have.
KEYS_BY_KIND = {
    "subscriptions": (
        {"start", "end"},
        {"end_known_at", "end_inclusive", "no_end", "id", "known_at", "static"}
        | {"trial_end", "paused_at", "resumed_at", "migrated_on", "complete_from"},
    ),
    "states": (
        {"time"},
        {
            "ended_when",
            "paused_when",
            "resumed_when",
            "every",
            "end",
            "end_known_at",
            "end_inclusive",
            "no_end",
            "id",
            "complete_from",
        },
    ),
    "events": ({"time"}, {"known_at", "id", "per_order", "void_when", "user"}),
    "attributes": (set(), {"static", "valid_from", "known_at", "offer", "control", "chance"}),
    "contacts": ({"time"}, {"known_at", "offer", "control", "chance"}),
}
KINDS_BY_DEFINITION = {
    "subscription": ("subscriptions", "states"),
    "inactivity": ("events",),
    "labelled": ("attributes",),
}
KEYS_BY_DEFINITION = {
    "subscription": ({"window"}, {"lead", "grace", "counts_when"}),
    "inactivity": ({"window", "active_within"}, {"lead", "counts_when"}),
    "labelled": ({"label"}, {"churned", "score"}),
}


def known_zone(name: str) -> str:
    try:
        return ZoneInfo(name).key
    except (KeyError, ValueError, OSError):
        raise ValueError(f'{name!r} is not a time zone; write one such as "Europe/Berlin"') from None


Zone = Annotated[str, AfterValidator(known_zone)]


class Section(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    def check_keys(self, rules: dict[str, tuple[set[str], set[str]]], choice: str) -> None:
        needed, allowed = rules[choice]
        particular = {key for keys in rules.values() for key in keys[0] | keys[1]}
        faults = [f'"{choice}" needs the key `{key}`' for key in sorted(needed - self.model_fields_set)]
        misplaced = self.model_fields_set & particular - needed - allowed
        faults += [f'`{key}` does not apply to "{choice}"' for key in sorted(misplaced)]
        if faults:
            raise ValueError("; ".join(faults))


def sections(parent: type[Section] = Section) -> list[type[Section]]:
    return [parent, *(each for child in parent.__subclasses__() for each in sections(child))]


def _require_answers(keys: object) -> object:
    """`unanswered` holds the questions of `churn init`, each under the key that answers it."""
    if isinstance(keys, dict) and isinstance(asked := keys.get("unanswered"), dict):
        if still_open := [f"{question} Answer with `{key}`." for key, question in asked.items() if key not in keys]:
            raise ValueError(" ".join(still_open))
        return {key: value for key, value in keys.items() if key != "unanswered"}
    return keys


class Churn(Section):
    definition: Literal["subscription", "inactivity", "labelled"]
    source: str
    window: Length = Span()
    lead: Length = Span()
    grace: Length = Span(days=7)
    active_within: Length = Span()
    counts_when: str | None = None
    label: str | None = None
    churned: str | bool | int | None = None
    score: str | None = None

    _answered = model_validator(mode="before")(_require_answers)

    @model_validator(mode="after")
    def keys_fit_definition(self) -> Self:
        self.check_keys(KEYS_BY_DEFINITION, self.definition)
        for key in {"window", "active_within"} & self.model_fields_set:
            if not getattr(self, key):
                raise ValueError(f"`{key}` must be longer than zero")
        return self

    @property
    def is_dated(self) -> bool:
        """Whether churn has dates, and so windows that close, outcomes and a past to backfill."""
        return self.definition != "labelled"

    def window_at(self, cutoff: date) -> Window:
        """A label has no window, so its list is taken to last a month."""
        grace = self.grace if self.definition == "subscription" else Span()
        return Window.following(cutoff, self.lead, self.window or Span(months=1), grace)


class TableConfig(Section):
    """Where a table is, and how to read it."""

    path: str | None = None
    url: str | None = Field(None, repr=False)
    table: str | None = None
    query: str | None = None

    types: dict[str, Literal["number", "time", "text"]] = {}
    date_format: str | dict[str, str] | None = None
    decimal: Literal[".", ","] | None = None
    delimiter: Annotated[str, Field(min_length=1, max_length=1)] | None = None
    encoding: str | None = None
    sheet: str | None = None

    def date_format_of(self, column: str) -> str | None:
        if isinstance(self.date_format, dict):
            return {name.casefold(): format for name, format in self.date_format.items()}.get(column.casefold())
        return self.date_format

    @model_validator(mode="after")
    def has_one_location(self) -> Self:
        if bool(self.path) == bool(self.url):
            raise ValueError("give either `path` or `url`")
        if self.path and STORE_URL.match(self.path) and re.search(r"://[^/]*@|\?.*=", self.path):
            raise ValueError("`path` must hold no credentials; give them as the store's own tools expect them")
        if bool(self.table) + bool(self.query) != bool(self.url):
            raise ValueError("`url` goes with either `table` or `query`")
        return self


class Lookup(TableConfig):
    on: str
    key: str | None = None


class Via(Section):
    source: str
    on: str
    key: str | None = None


class SourceConfig(TableConfig):
    kind: Literal["subscriptions", "states", "events", "attributes", "contacts"]

    customer: str | None = None
    via: Via | None = None
    user: str | None = None
    time: str | None = None
    start: str | None = None
    end: str | None = None
    end_known_at: str | None = None
    end_inclusive: bool | None = None
    no_end: list[date | str] = []
    id: str | None = None
    known_at: str | None = None
    valid_from: str | None = None
    trial_end: str | None = None
    paused_at: str | None = None
    resumed_at: str | None = None
    migrated_on: date | tuple[date, date] | None = None
    every: Literal["month"] | None = None
    ended_when: str | None = None
    paused_when: str | None = None
    resumed_when: str | None = None
    void_when: str | None = None
    per_order: list[str] = []
    offer: str | None = None
    control: str | bool | int | None = None
    chance: str | None = None

    noun: str | tuple[str, str] | None = None
    static: list[str] = []
    ignore: list[str] = []
    trust: list[str] = []
    derive: dict[str, str] = {}
    where: str | None = None
    lookups: dict[str, Lookup] = {}
    complete_from: date | None = None
    complete_through: date | None = None
    confirmed: list[str] = []
    lowercase_ids: bool = False

    _answered = model_validator(mode="before")(_require_answers)

    @property
    def is_history_table(self) -> bool:
        """Attributes whose rows are dated, so that the latest past one applies."""
        return self.kind == "attributes" and bool(self.valid_from or self.known_at)

    @property
    def is_undated(self) -> bool:
        return self.kind == "attributes" and not self.is_history_table

    @model_validator(mode="after")
    def keys_fit_kind(self) -> Self:
        self.check_keys(KEYS_BY_KIND, self.kind)
        if (self.control is not None and not self.offer) or (self.chance and self.control is None):
            raise ValueError("`control` needs `offer`, and `chance` needs both")
        if self.customer and self.via:
            raise ValueError("give either `customer` or `via`")
        if self.kind == "states" and not (self.ended_when or self.end or self.every):
            raise ValueError('nothing ends a state: give `ended_when`, `end` or every = "month"')
        for key, needed in (("per_order", "id"), ("end_known_at", "end")):
            if getattr(self, key) and not getattr(self, needed):
                raise ValueError(f"`{key}` needs the key `{needed}`")
        return self


class Offer(Section):
    offer_cost: Money | str = 0.0
    offer_paid: Literal["on_contact", "if_stays"] = "on_contact"
    contact_cost: Money | str = 0.0
    assumed_save_rate: Share | None = None
    eligible_when: str | None = None
    max_contacts: Annotated[int, Field(ge=0)] | None = None
    budget: Money | None = None


class Campaign(Offer):
    """Its own keys of an offer are the defaults of `offers`, but its limits hold for them all together."""

    customer_value: Money | str | None = None
    save_rate: Share | Literal["measured"]
    control_share: Annotated[float, Field(ge=0, lt=1)] = 0
    cooldown: Length = Span()
    exclude_when: str | None = None
    owner: str | None = None
    max_contacts_per_owner: Annotated[int, Field(ge=0)] | None = None
    offers: Annotated[dict[Annotated[str, Field(pattern=r"^\S(.*\S)?$")], Offer], Field(max_length=12)] = {}

    @property
    def all_offers(self) -> dict[str, Offer]:
        shared = self.model_dump(include=set(Offer.model_fields) - {"max_contacts", "budget"})
        if self.save_rate != "measured":
            shared["assumed_save_rate"] = self.save_rate
        offers = self.offers or {ONLY_OFFER: Offer()}
        return {name: Offer(**shared | offer.model_dump(exclude_unset=True)) for name, offer in offers.items()}

    @field_serializer("offers")
    def _with_shared_keys(self, offers: dict[str, Offer]) -> dict[str, Offer]:
        """Or a cost of 0 and one that comes from [campaign] would look alike, in `runs` and in the cache's keys."""
        return self.all_offers if offers else {}

    @model_validator(mode="after")
    def keys_agree(self) -> Self:
        if self.max_contacts_per_owner is not None and not self.owner:
            raise ValueError("`max_contacts_per_owner` needs the key `owner`")
        if len({name.casefold() for name in self.offers}) < len(self.offers):
            raise ValueError("the names of two offers differ only in letter case")
        return self


class Changes(Section):
    source: str
    old: str
    new: str


class Revenue(Section):
    amount: str
    horizon: Length = Span(months=12)
    margin: Annotated[float, Field(gt=0, le=1)] = 1
    changes: Changes | None = None
    renews_on: str | None = None

    @model_validator(mode="after")
    def horizon_is_in_months(self) -> Self:
        if not 1 <= self.horizon.months <= 60:
            raise ValueError('`horizon` must be from "1 month" to "60 months", in whole months')
        return self


class Estimator(Section):
    path: str
    params: dict[str, object] = {}


class ModelConfig(Section):
    features: list[str] = [USER_FEATURES]
    select_by: str | None = None
    estimators: dict[str, Estimator | str] = {}
    metrics: dict[str, str] = {}
    rules: dict[str, str] = {}
    max_training_rows: Annotated[int, Field(ge=1000)] = 150_000

    @model_validator(mode="after")
    def criterion_exists(self) -> Self:
        known = ["profit", "auc", "log_loss", "lift", *self.metrics]
        if self.select_by not in [None, *known]:
            raise ValueError(f"`select_by` must be one of {', '.join(known)}, or a name under `metrics`")
        return self


class Publish(Section):
    url: str = Field(repr=False)
    schema_name: str | None = Field(None, alias="schema")
    columns: list[str] = []


class Export(Section):
    columns: list[str] = []


class Report(Section):
    columns: list[str] = []


class Schedule(Section):
    day: Annotated[int, Field(ge=1, le=28)] = 1
    hour: Annotated[int, Field(ge=0, le=23)] = 6
    timezone: Zone | None = None
    notify: Annotated[str, Field(pattern=r"^[a-z0-9-]+/[a-z0-9-]+$")] | None = None


class RunConfig(Section):
    memory_limit: Annotated[ByteSize, Field(ge=100_000_000)] | None = None
    dask_scheduler: str | None = None
    shards: Annotated[int, Field(ge=1, le=4096)] | None = None


class Config(Section):
    timezone: Zone = "UTC"
    currency: Annotated[str, Field(min_length=1, max_length=8)] | None = None
    churn: Churn
    sources: dict[Annotated[str, Field(pattern=r"^[A-Za-z][A-Za-z0-9_-]*$")], SourceConfig]
    campaign: Campaign | None = None
    revenue: Revenue | None = None
    model: ModelConfig = ModelConfig()
    publish: Publish | None = None
    export: Export = Export()
    report: Report = Report()
    schedule: Schedule = Schedule()
    run: RunConfig = RunConfig()

    def route(self, name: str) -> list[str]:
        """The source, and those through which its rows reach their customers."""
        names = [name]
        while via := self.sources[names[-1]].via:
            if via.source not in self.sources or via.source in names:
                raise ValueError(f"sources.{names[-1]}.via must name another source, which leads to a `customer`")
            names.append(via.source)
        return names

    @model_validator(mode="after")
    def sections_agree(self) -> Self:
        churn, kinds = self.churn, KINDS_BY_DEFINITION[self.churn.definition]
        for key, name in (("source", churn.source), ("score", churn.score)):
            if name is not None and (name not in self.sources or self.sources[name].kind not in kinds):
                raise ValueError(f'churn.{key} = "{name}" must name a source with kind = "{kinds[0]}"')
        tables = {churn.source, churn.score} if churn.definition == "labelled" else set()
        for name, source in self.sources.items():
            if name not in tables and not (source.customer or source.via):
                raise ValueError(f"sources.{name} needs the key `customer`, or `via`")
            self.route(name)
            if source.offer and not tables and source.kind != "contacts":
                raise ValueError(f'sources.{name}.offer needs the date of each draw: use kind = "contacts" and `time`')
            if tables and (source.kind != "attributes" or source.valid_from):
                raise ValueError(
                    f"sources.{name} is dated, but a label has no date, so its rows could come from after "
                    'the churn; remove it, or use the definition "subscription" or "inactivity"'
                )
        if self.campaign and self.campaign.customer_value is None and not self.revenue:
            raise ValueError("campaign needs the key `customer_value`, or a [revenue] section to learn it from")
        # A subscription's first month is paid whatever happens in it.
        settled = churn.lead.in_months + (1 if churn.definition == "subscription" else 0)
        if self.revenue and self.revenue.horizon.months <= settled:
            raise ValueError("revenue.horizon ends before churn in the window could cost anything; make it longer")
        if self.revenue and (self.revenue.changes or self.revenue.renews_on) and churn.definition != "subscription":
            raise ValueError('revenue.changes and revenue.renews_on need the definition "subscription"')
        if self.model.select_by == "profit" and not self.campaign:
            raise ValueError('model.select_by = "profit" needs a [campaign] section')
        return self
