-- One row per window and customer active at its cutoff. Labels use what was known at $horizon.
-- Most customers have one row, which is their only spell. Only the others need to be put together.
with repeaters as materialized (
    select customer_key, customer_key as row_id, $horizon::timestamp as cutoff
    from everyone
    group by customer_key
    having count(*) > 1
),

known as materialized (
{% with moments = "repeaters", versions = "everyone" %}
{% include "history/subscriptions_as_of.sql" %}

{% endwith %}
),

spells as (
{% include "history/spells.sql" %}

),

-- An end that was not yet known keeps the customer active.
versions as not materialized (
    select *, least(known_until, if(ended_at is null, null, greatest(ended_at, end_known_at))) as served_until
    from everyone
),

only_rows as (
    select
        customer_key,
        seed,
        known_from,
        served_until,
        if(
            known_from < $horizon and $horizon <= known_until,
            coalesce(if(end_known_at < $horizon, ended_at, null), 'infinity'),
            null
        ) as ended_at,
        is_churn
    from versions
    anti join repeaters using (customer_key)
),

active_repeaters as (
    select distinct customer_key, seed, windows.*
    from versions
    semi join repeaters using (customer_key)
    join windows on known_from < cutoff and cutoff <= served_until
),

active as (
    select customer_key, seed, windows.*, ended_at, is_churn
    from only_rows
    join windows on known_from < cutoff and cutoff <= served_until
    union all
    select active_repeaters.*, ended_at, is_churn
    from active_repeaters
    left join spells on row_id = customer_key and started_at < cutoff and cutoff <= ended_at
)

select
    customer_key,
    seed,
    window_id,
    case
        when not is_closed or ended_at is null or ended_at < starts then null
        when ended_at >= ends then 0
        when is_churn then 1
    end::tinyint as churned
from active
