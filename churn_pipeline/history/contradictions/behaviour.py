"""What customers do, against the starts and ends that the config gives them. No name or status is read."""

from collections.abc import Iterator

from churn_pipeline.engine import fetch, render
from churn_pipeline.history.contradictions.inspection import FEW, SAMPLED_ROWS, Contradiction, Inspection, Remedy

MAX_EVENTS = 500_000  # every run pays for these
LEAST_SHARE = 0.05  # of the leavers or of the stayers; fewer are taken for strays


class Behaviour(Inspection):
    def findings(self) -> Iterator[Contradiction]:
        source, defining = self.source, self.defining
        is_judge = source.config.kind == "events" and defining.config.kind == "subscriptions"
        if not is_judge or source.rows < 10 * FEW or self._is_confirmed(source.name):
            return
        # Any rows can show that a customer went on, but only all of them that one stopped.
        is_whole = source.rows <= MAX_EVENTS
        events = source.sql if is_whole else f"from ({source.parts[-1].sql}) limit {MAX_EVENTS}"
        one_in = defining.rows // SAMPLED_ROWS + 1
        sql = render("history/behaviour", defining=self._sample_of(defining), events=events, one_in=one_in)
        seen = fetch(self.db, sql).astype(float).iloc[0]

        # Rows that leavers get as often as stayers do, such as newsletters, say nothing about the service.
        follows_service = seen.recent_share_of_stayers > max(0.3, 1.5 * seen.recent_share_of_leavers)
        if follows_service and seen.outliving >= max(FEW / 2, LEAST_SHARE * seen.leavers):
            yield self._doubt(
                f"{seen.outliving / seen.leavers:.0%} of the customers who left months ago by `{defining.name}` still "
                "have new rows here, while the others stopped. If they stayed or came back, `derive` an `end` that is "
                "blank for them, or export their later subscriptions too.",
                "they have left all the same",
            )
        # A log of states may begin later than the events do.
        needs_service = seen.recent_share_of_stayers > max(0.3, 20 * seen.recent_share_of_leavers)
        if needs_service and seen.early >= FEW and seen.early_share >= LEAST_SHARE and not defining.has_states:
            yield self._doubt(
                f"{seen.early_share:.0%} of its customers have rows months before their `{defining.config.start}` in "
                f"`{defining.name}`, though rows stop at an end. If that date moves with a renewal or a change of "
                "plan, name the first day as `start`, or export the earlier subscriptions too.",
                "they were no customers before then",
            )
        # Where customers lie dormant, as at a gym, many of those who left did so first.
        are_many = seen.silent_share_of_stayers >= LEAST_SHARE + 4 * seen.silent_share_of_leavers
        if is_whole and are_many and seen.silent >= FEW / 2 and seen.regular_leavers >= FEW:
            yield self._doubt(
                f"{seen.silent_share_of_stayers:.0%} of the regular customers who are active by `{defining.name}` have "
                "had no rows here for months, though those who left had rows until their end. If they have left too, "
                "export the day on which they did.",
                "they are still customers",
                stops=False,  # paying customers may lie dormant, so this proves nothing
            )

    def _doubt(self, text: str, otherwise: str, stops: bool = True) -> Contradiction:
        name = self.source.name
        return Contradiction(name, text, [Remedy(otherwise, {"confirmed": [name]})], stops, is_symptom=True)
