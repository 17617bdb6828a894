-- One row per state in which a customer is served, in the shape of a subscription.
{% macro month_end(time) %}date_trunc('month', {{ time }}) + interval 1 month - interval 1 microsecond{% endmacro %}
with logged as (
    select distinct
        _customer,
        {{ "coalesce(_id, '')" if config.id else "''" }} as _chain,
        {{ month_end("_time") if config.every else "_time" }} as _time,
{% if config.end and config.end_inclusive %}
        date_trunc('day', _end) + interval 1 day as _own_end,
{% else %}
        {{ "_end" if config.end else "null::timestamp" }} as _own_end,
{% endif %}
        {{ "_end_known_at" if config.end_known_at else "null::timestamp" }} as _notice_at,
        {{ "coalesce(_ended, false)" if config.ended_when else "false" }} as _is_ending,
        {{ "coalesce(_paused, false)" if config.paused_when else "false" }} as _is_pause,
{% if config.resumed_when %}
        coalesce(_resumed, false) as _is_return,
{% endif %}
        {{ "coalesce(_counts, true)" if has_counts else "true" }} as _is_churn,
{% for key in columns %}
        {{ key | identifier }},
{% endfor %}
    from ({{ rows }})
),

states as (
{% if config.resumed_when %}
    -- Rows between an ending and a return, such as surveys, are no states.
    from logged
    window so_far as (partition by _customer, _chain order by _time)
    qualify _is_ending or not bool_or(_is_ending) over so_far
        or max(if(_is_ending, _time, null)) over so_far < max(if(_is_return, _time, null)) over so_far
{% else %}
    from logged
{% endif %}
),

moments as (
    select
        _customer,
        _chain,
        _time,
        bool_or(_is_ending or _is_pause) as _stops,
        lead(_time) over chain as _next_at,
        lead(bool_or(_is_churn and (_is_ending or not _is_pause))) over chain as _next_is_churn
    from states
    group by _customer, _chain, _time
    window chain as (partition by _customer, _chain order by _time)
),

served as (
{% if config.every %}
    -- A month's rows are the items of one subscription. To have none next month is to have left.
    select * replace (least(
        _own_end, if(_time < (select max(_time) from states), {{ month_end("_time + interval 1 day") }}, null)
    ) as _own_end)
    from states join moments using (_customer, _chain, _time)
    where not (_is_ending or _is_pause)
{% else %}
    -- Of states that begin together, an ending wins. The others are settled by their values, never by their order.
    from states join moments using (_customer, _chain, _time)
    where not _stops
    qualify row_number() over (
        partition by _customer, _chain, _time
        order by _own_end desc nulls last, {% for key in columns %}{{ key | identifier }} desc, {% endfor %}_notice_at
    ) = 1
{% endif %}
),

periods as (
    select
        *,
        row_number() over (order by _customer, _time, _chain{% for key in columns %}, {{ key | identifier }}{% endfor %}) as _row,
        coalesce(_next_at <= coalesce(_own_end, 'infinity'), false) as _is_replaced,
        if(_own_end < _time, _time, _own_end) as _runs_until
    from served
)

{% set kept %}_customer, _row, _chain, _time{% for key in columns %}, {{ key | identifier }}{% endfor %}{% endset %}
{% if config.end_known_at %}
-- An end that was known in advance stands until a later state replaces it.
select {{ kept }}, _row::varchar as _id, _time as _known_at, _runs_until as _end, _notice_at as _end_known_at,
    _is_churn as _counts
from periods
union all
select {{ kept }}, _row::varchar, _next_at, _next_at, null, _next_is_churn
from periods
where _is_replaced and (_next_at is distinct from _runs_until or _next_is_churn <> _is_churn)
{% else %}
select {{ kept }}, if(_is_replaced, _next_at, _runs_until) as _end, if(_is_replaced, _next_is_churn, _is_churn) as _counts
from periods
{% endif %}
