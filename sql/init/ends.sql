-- One row: how the ends of subscriptions are spread, to tell placeholders from real dates.
with subscriptions as materialized (
    select _time::date as start_day, _end::date as end_day from ({{ subscriptions }})
),

end_days as (
    select end_day, count(*) as row_count, end_day = max(end_day) over () as is_last
    from subscriptions
    where end_day is not null
    group by end_day
)

select
    count(*) - count(end_day) as open_rows,
    max(end_day)::timestamp as last_end,
    (select coalesce(max(row_count), 0) from end_days where is_last) as last_end_rows,
    (select coalesce(max(row_count), 0) from end_days where not is_last) as other_peak_rows,
    greatest(max(start_day), (select max(end_day) from end_days where not is_last))::timestamp as last_other_day,
    avg((day(start_day) = 1)::int) as month_start_share,
    coalesce(avg((end_day = last_day(end_day))::int), 0) as month_end_share
from subscriptions
