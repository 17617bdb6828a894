-- One row per version of a subscription. It is what was known at cutoffs in (known_from, known_until],
-- and its end was known at cutoffs after end_known_at.
with written as materialized (  -- so that a file of one row group still uses every core
    select
        *,
        hash(_customer) as _key,
{% if config.end_inclusive %}
        date_trunc('day', _end) + interval 1 day as _stops_at,
{% else %}
        _end as _stops_at,
{% endif %}
{% if config.trial_end %}
        if(_trial_end > _time, _trial_end{{ "::date + 1" if config.end_inclusive else "" }}, null) as _pays_from,
{% else %}
        null::timestamp as _pays_from,
{% endif %}
        {{ "_end_known_at" if config.end_known_at else "null::timestamp" }} as _notice_at,
        {{ "coalesce(_counts, true)" if has_counts else "true" }} as _is_churn
    from ({{ subscriptions }})
),

{% if config.id %}
{% set same_id = "partition by _id, if(_id is null, _row, 0)" %}
{% set in_order = "order by coalesce(_known_at, _time), _row" if config.known_at else "order by _row" %}
-- A row that starts once the row before it has ended is the next period, and replaces nothing.
renewals as (
    select *, _time >= lag(_stops_at) over same_id and _time > lag(_time) over same_id as _is_renewal
    from written
    window same_id as ({{ same_id }} {{ in_order }})
),

periods as (
    select *, count(if(_is_renewal, 1, null)) over ({{ same_id }} {{ in_order }}) as _period from renewals
),

{% endif %}
replaced as (
{% if config.id and config.known_at %}
    select *, min(greatest(_known_at, _time)) over later as _replaced_at
    from periods
    window later as ({{ same_id }}, _period {{ in_order }} rows between 1 following and unbounded following)
{% elif config.id %}
    -- Nothing says when a later row was written, so only its ending is taken.
    select
        * replace (
            last(_stops_at) over period as _stops_at,
            last(_notice_at) over period as _notice_at,
            last(_is_churn) over period as _is_churn
        ),
        null::timestamp as _replaced_at
    from periods
    window period as ({{ same_id }}, _period {{ in_order }} rows between unbounded preceding and unbounded following)
    qualify row_number() over period = 1
{% else %}
    select *, null::timestamp as _replaced_at from written
{% endif %}
)

select
    _key as customer_key,
    _customer as customer_id,
{% if config.id %}
    hash(_id) as subscription_key,
{% endif %}
    {% with id = "_customer" %}{% include "history/seed.sql" %}{% endwith %} as seed,
    greatest(_time, _pays_from) as started_at,
    if(_stops_at < _time, _time, _stops_at) as ended_at,
    _notice_at as notice_at,
    coalesce(_notice_at, ended_at) as end_known_at,
    greatest(started_at{{ ", _known_at" if config.known_at else "" }}{% if config.complete_from %},
        {{ config.complete_from | literal }}::timestamp - interval 1 microsecond{% endif %}) as known_from,
    coalesce(_replaced_at, 'infinity') as known_until,
{% for key in columns %}
    {{ key | identifier }} as value_{{ loop.index }},
{% endfor %}
{% if amount %}
    {{ amount.key | identifier }} as amount,
{% endif %}
    _is_churn as is_churn
from replaced
where (_stops_at is null or _stops_at::date >= _time::date or _notice_at > _time)
    -- A trial that ended unpaid made no customer.
    and coalesce(_stops_at::date > _pays_from::date, true)
