-- One row: how many rows two readings of a source share, and in how many of them each column changed.
{% macro values_in(rows) %}
    select _customer, _since, {% for key in columns %}list({{ key | identifier }}) as {{ key | identifier }}, {% endfor %}

    from ({{ rows }})
    group by _customer, _since
{% endmacro %}
select
    count(*),
{% for key in columns %}
    -- An added item leaves the earlier values in place.
    count(*) filter (list_distinct(list_transform(earlier.{{ key | identifier }}, lambda value: list_position(
        later.{{ key | identifier }}, value) is null)) <> [false]),
{% endfor %}
from ({{ values_in(earlier) }}) as earlier
join ({{ values_in(later) }}) as later using (_customer, _since)
