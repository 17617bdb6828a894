-- One row: how many subscriptions end before they start, and how renewals follow ends.
with subscriptions as materialized (
    select _customer, _time::date as start_day, _end::date as end_day from ({{ subscriptions }})
),

renewals as (
    select start_day - lag(end_day) over (partition by _customer order by start_day, end_day) as gap_days
    from subscriptions
    where _customer in (select _customer from subscriptions group by _customer having count(*) > 1)
)

select
    count(*) filter (end_day < start_day) as reversed_count,
    min(format('{}, from {} to {}', _customer, start_day, end_day)) filter (end_day < start_day) as example,
    (select count(*) from renewals where gap_days between 0 and $grace_days) as renewal_count,
    (select count(*) from renewals where gap_days = 1) as next_day_count
from subscriptions
