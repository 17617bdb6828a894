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

ranked as not materialized (
    select *, coalesce(ended_at >= cutoff, true) as is_live from known
),

totals as (
    select
        row_id,
{% for n in numbers %}
        sum(try_cast(value_{{ n }} as decimal(30, 9)))::double as sum_{{ n }},
        sum(try_cast(if(is_live, value_{{ n }}, 0) as decimal(30, 9)))::double as live_sum_{{ n }},
{% endfor %}
        count(*) as subscription_count,
        count(if(is_live, 1, null)) as live_subscriptions,
        min(started_at) as first_at,
        max(started_at) as last_at
    from ranked
    group by row_id
),

-- The latest started of the live ones gives the values. Of items that start together, the largest does.
current as (
    from ranked semi join (from totals where subscription_count = 1) using (row_id)
    union all
    from ranked semi join (from totals where subscription_count > 1) using (row_id)
    qualify row_number() over (
        partition by row_id
        order by is_live desc, started_at desc,
            {% for n in numbers + values %}value_{{ n }} desc, {% endfor %}notice_at desc
    ) = 1
)

select
    row_id, cutoff, spell_started_at, first_at, last_at, notice_at,
    if(spell_ends_at >= cutoff, (epoch_us(cutoff) - epoch_us(spell_started_at)) // 86400000000, null) as tenure_days,
    -- Years of 365.25 days stay within a day of the calendar.
    (1461 - (4 * tenure_days) % 1461) % 1461 // 4 as days_to_anniversary,
    if(isfinite(spell_ends_at), spell_ends_at::date - cutoff::date, null) as days_until_end,
    (epoch_us(cutoff) - epoch_us(if(notice_at > started_at, notice_at, null))) // 86400000000 as days_since_notice,
    (epoch_us(cutoff) - epoch_us(last_at)) // 86400000000 as days_since_last,
    (epoch_us(cutoff) - epoch_us(first_at)) // 86400000000 as days_since_first,
    coalesce(subscription_count, 0) as count_all,
    coalesce(live_subscriptions, 0) as live_count,
{% for n in values %}
    value_{{ n }},
{% endfor %}
{% for n in numbers %}
    coalesce(sum_{{ n }}, 0) as value_{{ n }}_sum_all,
    coalesce(live_sum_{{ n }}, 0) as value_{{ n }}_sum_live,
{% endfor %}
    earlier_spells
from cohort
left join totals using (row_id)
left join latest_spells using (row_id)
left join current using (row_id, cutoff)
