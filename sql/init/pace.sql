-- One row: how long the history is, and how fast customers leave. Renewals do not count as leaving.
with customers as (
    select min(_time) as joined_at, max(coalesce(_end, 'infinity')) as left_at, max(_time) as last_start_at
    from ({{ subscriptions }})
    group by _customer
),

history as (
    select min(joined_at) as first_at, max(last_start_at) as last_at from customers
)

select
    coalesce(max(date_diff('day', first_at, last_at)), 0) as history_days,
    count(*) filter (left_at <= last_at) as endings,
    count(*) filter (left_at > last_at) as active,
    coalesce(sum(date_diff('day', joined_at, least(left_at, last_at))), 0)::double as days_served
from customers, history
