-- One row: how a date in another table compares with the ends, over a sample of the customers.
with dates as (
    select _customer, max({{ date | identifier }}) as dated_at
    from ({{ rows }})
    where hash(_customer) % {{ one_in }} = 0
    group by _customer
),

subscriptions as (
    select _customer, _time, _end from ({{ defining }})
),

customers as (
    select
        dated_at,
        dated_at < max(max(_time)) over () - interval 2 months as is_old,
        min(_time) filter (_end is null) as open_since,
        bool_or(abs(date_diff('day', _end, dated_at)) <= 1) as left_then
    from subscriptions
    left join dates using (_customer)
    group by _customer, dated_at
)

select
    count(*) filter (is_old) as listed,
    count(*) filter (is_old and open_since < dated_at) as still_open,
    coalesce(avg(left_then::int) filter (is_old and open_since is null), 0) as on_the_day_share,
    count(*) filter (is_old and open_since is null) as ended,
    coalesce(avg((dated_at is not null)::int) filter (open_since is not null), 0) as dated_share_of_open
from customers
