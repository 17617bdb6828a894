-- One row per cohort row: what its customer pays a month, since when, and what is known about the end.
with known as materialized (
{{ known }}
),

spells as (
{% include "history/spells.sql" %}

),

live as (
{% with known = "from known" %}
{% include "revenue/live.sql" %}

{% endwith %}
),

-- The subscription that ends last ends the spell, and one with no known end outlasts all others.
totals as (
    select
        row_id,
        cutoff,
        sum(amount::decimal(30, 6)) as amount,
        max(coalesce(end_step, 1e6)) as end_step,
        max(coalesce(days_to_end, 1e6)) as days_to_end,
        max(term_months) as term_months,
        if(bool_and(has_notice), min(days_since_notice), null) as days_since_notice
    from live
    group by row_id, cutoff
),

starts as (
    select row_id, max(started_at)::date as started_on from spells group by row_id
)

select
    row_id,
    amount,
    date_diff('month', started_on - $offset_days::integer, cutoff::date - $offset_days::integer) as tenure_months,
    date_diff('month', started_on - $offset_days::integer, $run_cutoff::date - $offset_days::integer) as cohort_age,
    nullif(end_step, 1e6) as end_step,
    nullif(days_to_end, 1e6) as days_to_end,
    term_months,
    days_since_notice
from totals
join starts using (row_id)
