-- One row per subscription, and one more for each that was taken up again after its end.
with subscriptions as materialized ({{ rows }})

from subscriptions
union all
select * replace (
    _resumed_at as _time,
{% if config.id %}
    _id || ' resumed' as _id,
{% endif %}
{% if config.end_known_at %}
    null::timestamp as _end_known_at,
{% endif %}
    null::timestamp as _end
)
from subscriptions
where _resumed_at > _end
