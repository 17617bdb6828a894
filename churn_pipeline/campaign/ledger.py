"""The ledger: every live list, whether it went out, and whom it assigned to which arm.

It is read from the record once, at the start of a run, and passed to whatever needs it.
"""

from dataclasses import dataclass, field, replace
from datetime import date, datetime
from typing import Literal

import pandas as pd

from churn_pipeline.config import Churn
from churn_pipeline.dates import DAY, Window
from churn_pipeline.errors import ChurnError

Status = Literal["new", "sent", "draft", "replay", "withdrawn"]
# What a run reads of the view `assignments`.
ASSIGNMENT_TYPES = {
    "run_id": "str",
    "cutoff": "datetime64[us]",
    "customer_id": "str",
    "action": "str",
    "offer": "str",
    "control_share": "float",
    "drawn_by": "str",
    "is_carried_over": "bool",
    "churn_probability": "float",
}


@dataclass(frozen=True)
class CallList:
    """A row of the table `ledger`. Times are in UTC."""

    run_id: str
    cutoff_date: date
    status: Status
    made_at: datetime
    data_until: date  # the first day that the data did not hold in full when it was made
    definition: str
    window_starts: date
    window_ends: date
    window_closes: date
    grace: str
    active_within: str
    counts_when: str | None = None
    went_out_at: datetime | None = None
    went_out_by: str | None = None

    @classmethod
    def made(cls, run_id: str, churn: Churn, cutoff: date, now: datetime, data_until: date) -> "CallList":
        window = churn.window_at(cutoff)
        status: Status = "replay" if data_until >= window.ends else "new"
        terms = window.starts, window.ends, window.closes, str(churn.grace), str(churn.active_within), churn.counts_when
        return cls(run_id, cutoff, status, now, data_until, churn.definition, *terms)

    @property
    def window(self) -> Window:
        return Window(self.cutoff_date, self.window_starts, self.window_ends, self.window_closes)

    @property
    def counts(self) -> bool:
        """Whether it is a campaign, or will be one unless it is replaced first."""
        return self.status in ("new", "sent")

    def has_window_of(self, churn: Churn) -> bool:
        window, own = churn.window_at(self.cutoff_date), (self.definition, self.window_starts, self.window_ends)
        return own == (churn.definition, window.starts, window.ends)

    def sent(self, at: datetime, by: str) -> "CallList":
        return replace(self, status="sent", went_out_at=at, went_out_by=by) if self.status == "new" else self


@dataclass(frozen=True)
class Ledger:
    lists: tuple[CallList, ...] = ()  # oldest first
    assignments: pd.DataFrame = field(
        default_factory=lambda: pd.DataFrame(columns=list(ASSIGNMENT_TYPES)).astype(ASSIGNMENT_TYPES)
    )
    current_run_id: str | None = None
    current_auc: float | None = None  # of the model behind the current list, if that beat chance
    last_assumed_rate: float | None = None
    vanished_opt_outs: frozenset[str] = frozenset()  # excluded by rule before, for rows that are gone now

    @property
    def current(self) -> CallList | None:
        return next((each for each in self.lists if each.run_id == self.current_run_id), None)

    def is_live(self, churn: Churn, cutoff: date) -> bool:
        """Nobody will call a list that is older than the current one."""
        return not self.current or self.current.definition != churn.definition or cutoff >= self.current.cutoff_date

    def sent_for(self, cutoff: date) -> list[CallList]:
        return [each for each in self.lists if each.cutoff_date == cutoff and each.status == "sent"]

    def as_of(self, now: datetime) -> "Ledger":
        """A list that has stood for a day has gone out."""
        lists = (each.sent(each.made_at + DAY, "time") if each.made_at + DAY <= now else each for each in self.lists)
        return replace(self, lists=tuple(lists))

    def followed_by(self, new: CallList) -> "Ledger":
        """A list that has not gone out becomes a draft, unless the data have since moved on to a later cutoff."""

        def settled(old: CallList) -> CallList:
            if old.status == "new" and new.cutoff_date <= max(old.cutoff_date, old.data_until):
                return replace(old, status="draft")
            return old.sent(new.made_at, "time")

        return self._with((*map(settled, self.lists), new))

    def without(self, run_id: str) -> "Ledger":
        """As if that list had never been acted on."""
        found = next((each for each in self.lists if each.run_id == run_id), None)
        if not found:
            raise ChurnError(f"No list came from a run `{run_id}`. `churn status` shows the lists and their runs.")
        if found.status in ("draft", "withdrawn"):
            raise ChurnError(f"The list of run {run_id} counts nowhere already: its status is `{found.status}`.")
        return self._with(tuple(replace(each, status="withdrawn") if each is found else each for each in self.lists))

    def contacts(self, before: date) -> pd.DataFrame:
        """customer_id and cutoff of each contact on earlier lists, and `listed_on`: nobody was called before it."""
        rows = self.assignments
        rows = rows[(rows.action == "contact") & (rows.cutoff < pd.Timestamp(before))]
        days = {each.run_id: pd.Timestamp(max(each.cutoff_date, each.data_until)) for each in self.lists}
        return rows[["customer_id", "cutoff"]].assign(listed_on=rows.run_id.map(days).astype("datetime64[us]"))

    def still_opted_out(self) -> pd.Series:
        """By customer id, the reason to exclude them."""
        return pd.Series("opted out before, and that row has since vanished", list(self.vanished_opt_outs), "str")

    def holds(self, window: Window) -> pd.DataFrame:
        """By customer id, the assignment that fixes their arm for a list with this window.

        Whoever is active once a window has ended is past its outcome, so the grace holds nobody.
        """
        overlapping = [
            each.run_id for each in self.lists if each.cutoff_date < window.ends and window.cutoff < each.window_ends
        ]
        rows = self.assignments
        was_drawn = (rows.control_share > 0) & ~rows.is_carried_over & rows.run_id.isin(overlapping)
        held = rows[was_drawn | (rows.cutoff == pd.Timestamp(window.cutoff))]
        return held.sort_values("run_id", kind="stable").drop_duplicates("customer_id").set_index("customer_id")

    def randomised(self, churn: Churn, closed_by: date) -> pd.DataFrame:
        """The assignments that were drawn at random, on lists that have closed and had today's window."""
        closed = [each for each in self.lists if churn.window_at(each.cutoff_date).closes <= closed_by]
        alike = [each.run_id for each in closed if each.has_window_of(churn)]
        rows = self.assignments
        return rows[rows.run_id.isin(alike) & (rows.control_share > 0) & ~rows.is_carried_over]

    def before_change(self, churn: Churn, cutoff: date) -> CallList | None:
        """The last campaign before the cutoff, if its window was not today's."""
        earlier = [each for each in self.lists if each.counts and each.cutoff_date < cutoff]
        return earlier[-1] if earlier and churn.is_dated and not earlier[-1].has_window_of(churn) else None

    def _with(self, lists: tuple[CallList, ...]) -> "Ledger":
        counted = self.assignments.run_id.isin([each.run_id for each in lists if each.counts])
        return replace(self, lists=lists, assignments=self.assignments[counted])
