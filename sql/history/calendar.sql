-- One row per day from $first_day up to $last_day, with its month and its bit in the rollup.
select
    day::date as day,
    day::date - $offset_days::integer as shifted,
    (year(shifted) * 12 + month(shifted))::integer as month,
    1::uinteger << (day(shifted) - 1)::uinteger as day_bit
from range($first_day::timestamp, $last_day::timestamp, interval 1 day) as days (day)
