-- One row: how many subscriptions end before they start, and how renewals follow ends.
with subscriptions as not materialized (
    select _customer, hash(_customer) as _key, _time::date as start_day, _end::date as end_day from ({{ subscriptions }})
),

renewals as (
    select start_day - lag(end_day) over (partition by _key order by start_day, end_day) as gap_days
    from subscriptions
    where _key in (select _key from subscriptions group by _key having count(*) > 1)
)

select
    count(*) as reversed_count,
    min(format('{}, from {} to {}', _customer, start_day, end_day)) as example,
    (select count(*) from renewals where gap_days between 0 and $grace_days) as renewal_count,
    (select count(*) from renewals where gap_days = 1) as next_day_count
from subscriptions
where end_day < start_day
