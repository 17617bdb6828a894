-- One row per cohort row: its customer's subscriptions as they were known at the cutoff.
with known as materialized (
{{ known }}
),

spells as (
{% include "history/spells.sql" %}

),

latest_spells as (
    select
        row_id,
        max(spell_number) - 1 as earlier_spells,
        max(started_at) as spell_started_at,
        max(ended_at) as spell_ends_at
    from spells
    group by row_id
),

-- The values that apply are those of the latest started among the live subscriptions.
ranked as (
    select
        *,
        coalesce(ended_at >= cutoff, true) as is_live,
        (epoch_us(started_at) >> 1) + if(is_live, 1::bigint << 60, 0) as precedence
    from known
),

totals as (
    select
        row_id,
        count(*) as subscription_count,
        count(if(is_live, 1, null)) as live_subscriptions,
        min(started_at) as first_at,
        max(started_at) as last_at,
{% for column in columns if column.kind == "number" %}
        sum(try_cast(value_{{ columns.index(column) + 1 }} as decimal(30, 9)))::double as sum_{{ columns.index(column) + 1 }},
{% endfor %}
        max(precedence) as precedence
    from ranked
    group by row_id
),

-- Subscriptions that start together are settled by their values, never by row order.
current as (
    select
        row_id,
{% for column in columns %}
        max(value_{{ loop.index }}) as value_{{ loop.index }},
{% endfor %}
        max(if(notice_at > started_at, notice_at, null)) as notice_at
    from ranked
    join totals using (row_id, precedence)
    group by row_id
)

select
    row_id,
    cutoff,
    if(spell_ends_at >= cutoff, (epoch_us(cutoff) - epoch_us(spell_started_at)) // 86400000000, null) as tenure_days,
    -- Years of 365.25 days stay within a day of the calendar.
    (1461 - (4 * tenure_days) % 1461) % 1461 // 4 as days_to_anniversary,
    if(isfinite(spell_ends_at), spell_ends_at::date - cutoff::date, null) as days_until_end,
    (epoch_us(cutoff) - epoch_us(notice_at)) // 86400000000 as days_since_notice,
    (epoch_us(cutoff) - epoch_us(last_at)) // 86400000000 as days_since_last,
    (epoch_us(cutoff) - epoch_us(first_at)) // 86400000000 as days_since_first,
    coalesce(subscription_count, 0) as count_all,
    coalesce(live_subscriptions, 0) as live_count,
{% for column in columns %}
    value_{{ loop.index }},
{% if column.kind == "number" %}
    coalesce(sum_{{ loop.index }}, 0) as value_{{ loop.index }}_sum_all,
{% endif %}
{% endfor %}
    earlier_spells
from cohort
left join totals using (row_id)
left join latest_spells using (row_id)
left join current using (row_id)
