-- One row per stretch of a subscription in which it is served. A pause ends one, and is no churn.
with subscriptions as (
    select
        *,
        {{ "" if has_counts else "true as _counts," }}
        {{ "" if config.trial_end else "null::timestamp as _trial_end," }}
        coalesce(_paused_at >= _time and _paused_at < coalesce(_end, 'infinity'), false) as _pauses
    from ({{ rows }})
)

select * exclude (_pauses) replace (
    if(_pauses, _paused_at{{ " - interval 1 day" if config.end_inclusive else "" }}, _end) as _end,
{% if config.end_known_at %}
    if(_pauses, null, _end_known_at) as _end_known_at,
{% endif %}
    if(_pauses, false, _counts) as _counts
)
from subscriptions
{% if config.resumed_at %}
union all
-- A return is often booked ahead, so it must not pass for the source's newest row. It waits as a trial does.
select * exclude (_pauses) replace (
{% if config.id %}
    _id || ' resumed' as _id,
{% endif %}
    _paused_at{{ " - interval 2 days" if config.end_inclusive else "" }} as _time,
    greatest(_trial_end, _resumed_at{{ " - interval 1 day" if config.end_inclusive else "" }}) as _trial_end
)
from subscriptions
where _pauses and _resumed_at >= _paused_at and _resumed_at < coalesce(_end, 'infinity')
{% endif %}
