-- One row: how long the history is, and how long customers take to come back.
with visits as (
    select distinct _customer, _time::date as day
    from ({{ events }})
    where md5_number_lower(_customer) % {{ [rows // (50 * customers), 1] | max }} = 0
),

gaps as (
    select day, day - lag(day) over (partition by _customer order by day) as gap_days from visits
)

select
    coalesce(quantile_disc(day, 0.999) - quantile_disc(day, 0.001), 0) as history_days,
    quantile_disc(gap_days, 0.75)::double as long_gap_days
from gaps
