-- One row per row of a file, with the columns that are looked up and derived.
with named as (
    select
        own.*,
{% for lookup in lookups %}
{% set table = "lookup_" ~ loop.index %}
    {% for name, column in lookup.columns.items() %}
        {{ table }}.{{ column.key | identifier }} as {{ name | identifier }},
    {% endfor %}
{% endfor %}
    from ({{ named }}) as own
{% for lookup in lookups %}
    left join ({{ lookup.rows }}) as lookup_{{ loop.index }}
        on lookup_{{ loop.index }}._customer = own.{{ lookup.on | identifier }}
{% endfor %}
)

select
    *,
{% for name, value in derived.items() %}
    {{ value.sql }} as {{ name | identifier }},
{% endfor %}
from named
