-- One row per window and customer active at its cutoff. Labels use what was known at $horizon.
with customers as (
    select distinct customer_key, customer_key as row_id, $horizon::timestamp as cutoff
    from everyone
    where exists (from windows where is_closed)
),

known as materialized (
{% with moments = "customers", versions = "everyone" %}
{% include "history/subscriptions_as_of.sql" %}

{% endwith %}
),

spells as (
{% include "history/spells.sql" %}

),

-- An end that was not yet known keeps the customer active.
served as not materialized (
    select customer_key, seed, window_id
    from everyone
    join windows
        on known_from < cutoff
        and cutoff <= least(known_until, if(ended_at is null, null, greatest(ended_at, end_known_at)))
),

-- Only customers with several rows can be served twice.
repeaters as (
    select customer_key from everyone group by customer_key having count(*) > 1
),

active as (
    select distinct * from served semi join repeaters using (customer_key)
    union all
    select * from served anti join repeaters using (customer_key)
)

select
    customer_key,
    seed,
    window_id,
    case
        when not is_closed or ended_at < starts then null
        when ended_at >= ends then 0
        when is_churn then 1
    end::tinyint as churned
from active
join windows using (window_id)
left join spells on row_id = customer_key and started_at < cutoff and cutoff <= ended_at
