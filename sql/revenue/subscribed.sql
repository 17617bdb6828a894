-- One row per month of `months` and customer who was active at its start, for a stable $share of the customers.
-- `amount` is what they seemed to pay then. `revenue` and the spell's end use what was known at $horizon.
with everyone as materialized (
    from {{ versions }} where seed < $share * 4294967296
),

customers as (
    select distinct customer_key, customer_key as row_id, $horizon::timestamp as cutoff from everyone
),

known as materialized (
{% with moments = "customers", versions = "everyone" %}
{% include "history/subscriptions_as_of.sql" %}

{% endwith %}
),

spells as (
{% include "history/spells.sql" %}

),

served as (
    select
        customer_key,
        month,
        starts_at,
        any_value(customer_id) as customer_id,
        any_value(seed) / 4294967296 as bucket,
        coalesce(sum(amount::decimal(30, 6)), 0)::double as amount
    from everyone
    join months
        on known_from < starts_at
        and starts_at <= least(known_until, if(ended_at is null, null, greatest(ended_at, end_known_at)))
    group by customer_key, month, starts_at
)

select
    customer_key,
    customer_id,
    bucket,
    month,
    amount,
    if(row_id is null, 0, amount) as revenue,
    -- Months to the spell's end. It is -1 where the end was later backdated to before the month.
    case
        when row_id is null then -1
        when isfinite(ended_at)
            then date_diff('month', starts_at::date - $offset_days::integer, ended_at::date - $offset_days::integer)
        else 1e6
    end::integer as ending_step,
    coalesce(is_churn, true) as is_churn
from served
left join spells on row_id = customer_key and started_at < starts_at and starts_at <= ended_at
