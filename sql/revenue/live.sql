-- One row per cohort row and subscription that was live at its cutoff, as far as was known then.
with known as materialized (
{{ known }}
)

select
    row_id,
    cutoff,
    amount,
    ended_at,
    coalesce(notice_at > started_at, false) as has_notice,
    (epoch(cutoff) - epoch(notice_at)) / 86400 as days_since_notice,
    ended_at::date - cutoff::date as days_to_end,
    date_diff('month', cutoff::date - $offset_days::integer, ended_at::date - $offset_days::integer) as end_step,
    greatest(1, round((ended_at::date - started_at::date) / 30.4375)) as term_months
from known
where coalesce(ended_at >= cutoff, true)
