-- One row for each of a stable $share of customers: their latest subscription before $cutoff, with the
-- undated values that the leak screen tests against its ending.
with latest as (
    select *
    from {{ versions }}
    where known_from < $cutoff and $cutoff <= known_until
        and seed < $share * 4294967296
    qualify row_number() over (
        partition by customer_key
        order by started_at desc, if(end_known_at < $cutoff, ended_at, null) desc nulls first
        {%- for value in own.values() %}, {{ value }}{% endfor %}

    ) = 1
)

select
{% for name, value in own.items() %}
    latest.{{ value }} as {{ name | identifier }},
{% endfor %}
{% for rows, columns in attributes %}
{% set table = loop.index %}
{% for name, key in columns.items() %}
    attributes_{{ table }}.{{ key | identifier }} as {{ name | identifier }},
{% endfor %}
{% endfor %}
    latest.started_at as _time,
    if(latest.end_known_at < $cutoff, latest.ended_at, null) as _end
from latest
{% for rows, columns in attributes %}
left join ({{ rows }}) as attributes_{{ loop.index }} on attributes_{{ loop.index }}._customer = latest.customer_id
{% endfor %}
order by latest.customer_id
