-- One row per subscription. A copy that a migration made with the old start begins where its original ended.
with subscriptions as materialized ({{ rows }}),

originals as (
    select _customer, _time::date as _start_day, min(_end) as _moved_at
    from subscriptions
    where _end::date between {{ days[0] | literal }} and {{ days[-1] | literal }}
    group by all
)

select subscriptions.* replace (if(coalesce(_end, 'infinity') > _moved_at, _moved_at, _time) as _time)
from subscriptions
left join originals on originals._customer = subscriptions._customer and _start_day = _time::date
