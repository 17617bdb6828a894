-- One row per change in a column of a customer's dated rows. Rows of one time are settled by their values.
with states as (
    select
        hash(_customer) as customer_key,
        {{ chain }} as chain,
        {{ time }} as changed_at,
{% for column in columns %}
        max({{ column.key | identifier }}) as value_{{ loop.index }},
{% endfor %}
    from ({{ rows }})
    group by 1, 2, 3
),

steps as materialized (
    select
        *,
{% for column in columns %}
        lag(value_{{ loop.index }} ignore nulls) over in_time as before_{{ loop.index }},
{% endfor %}
    from states
    window in_time as (partition by customer_key, chain order by changed_at)
)

{% for column in columns %}
{% set now, before = "value_" ~ loop.index, "before_" ~ loop.index %}
select
    customer_key,
    changed_at,
    {{ loop.index }} as position,
    {{ now ~ " - " ~ before if column.kind == "number" else "null::double" }} as step,
    {{ before }}::varchar as previous,
    {{ now }}::varchar as current
from steps
where {{ now }} <> {{ before }}
{{ "" if loop.last else "union all" }}
{% endfor %}
