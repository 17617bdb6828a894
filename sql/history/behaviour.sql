-- One row: how the events of customers who left months ago, and of those who stay, agree with their service.
with service as (
    select
        _customer,
        min(_time) as joined_at,
        max(coalesce(_end, 'infinity')) as left_at,
        max(max(_time)) over () as last_start_at
    from ({{ defining }})
    group by _customer
),

days as (
    select distinct _customer, _time::date as day from ({{ events }}) where hash(_customer) % {{ one_in }} = 0
),

activity as (
    select
        left_at,
        least(max(max(day)) over (), any_value(last_start_at)) as today,
        count(*) as day_count,
        count(*) filter (day - interval 1 month > left_at) as days_after_end,
        count(*) filter (day + interval 3 months < joined_at) as days_before_start,
        max(day) as last_day,
        -- Someone who lay dormant for a year still logs in to cancel.
        max(day) filter (day + interval 14 days < left_at) as last_use_day,
        (last_use_day - min(day)) / count(*) as usual_gap_days
    from days
    join service using (_customer)
    group by _customer, left_at
),

customers as (
    select
        left_at >= today as stays,
        left_at < today - interval 3 months as has_left,
        last_day > today - interval 2 months as is_recent,
        days_after_end >= 2 as went_on,
        days_before_start >= 3 as came_early,
        day_count >= 4 as is_regular,
        date_diff('day', last_use_day, least(left_at, today)) > greatest(120, 8 * usual_gap_days) as fell_silent
    from activity
)

select
    avg(came_early::int) as early_share,
    count(*) filter (came_early) as early,
    count(*) filter (has_left) as leavers,
    count(*) filter (has_left and is_recent and went_on) as outliving,
    avg(is_recent::int) filter (has_left) as recent_share_of_leavers,
    avg(is_recent::int) filter (stays) as recent_share_of_stayers,
    count(*) filter (has_left and is_regular) as regular_leavers,
    count(*) filter (stays and is_regular and fell_silent) as silent,
    avg(fell_silent::int) filter (has_left and is_regular) as silent_share_of_leavers,
    avg(fell_silent::int) filter (stays and is_regular) as silent_share_of_stayers
from customers
