-- One row per stretch of a subscription in which it is served. A pause ends one, and is no churn.
with subscriptions as (
    select
        *,
        {{ "" if has_counts else "true as _counts," }}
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
select * exclude (_pauses) replace (_resumed_at as _time{{ ", _id || ' resumed' as _id" if config.id else "" }})
from subscriptions
where _pauses and _resumed_at >= _paused_at and _resumed_at < coalesce(_end, 'infinity')
{% endif %}
