-- One row per version of a subscription. It is what was known at cutoffs in (known_from, known_until],
-- and its end was known at cutoffs after end_known_at.
with written as (
    select
        *,
        hash(_customer) as _key,
{% if config.end_inclusive %}
        date_trunc('day', _end) + interval 1 day as _stops_at,
{% else %}
        _end as _stops_at,
{% endif %}
        {{ "_end_known_at" if config.end_known_at else "null::timestamp" }} as _notice_at,
        {{ "coalesce(_counts, true)" if has_counts else "true" }} as _is_churn
    from ({{ subscriptions }})
),

{% set same_id = "partition by _id, if(_id is null, _row, 0)" %}
replaced as (
{% if config.id and config.known_at %}
    select
        *,
        lead(coalesce(_known_at, _time)) over (
            {{ same_id }} order by coalesce(_known_at, _time), _row
        ) as _replaced_at
    from written
{% elif config.id %}
    -- Nothing says when a later row was written, so only its ending is taken.
    select
        * replace (
            last(_stops_at) over same_id as _stops_at,
            last(_notice_at) over same_id as _notice_at,
            last(_is_churn) over same_id as _is_churn
        ),
        null::timestamp as _replaced_at
    from written
    window same_id as ({{ same_id }} order by _row rows between unbounded preceding and unbounded following)
    qualify row_number() over same_id = 1
{% else %}
    select *, null::timestamp as _replaced_at from written
{% endif %}
)

select
    _key as customer_key,
    _customer as customer_id,
    _time as started_at,
    if(_stops_at < _time, _time, _stops_at) as ended_at,
    _notice_at as notice_at,
    coalesce(_notice_at, ended_at) as end_known_at,
    {{ "greatest(_time, _known_at)" if config.known_at else "_time" }} as known_from,
    coalesce(_replaced_at, 'infinity') as known_until,
{% for key in columns %}
    {{ key | identifier }} as value_{{ loop.index }},
{% endfor %}
    _is_churn as is_churn
from replaced
where _stops_at is null or _stops_at::date >= _time::date
