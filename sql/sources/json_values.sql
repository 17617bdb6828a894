-- One row per line of a JSON Lines file, as text.
{% set paths %}[{{ pointers | map("literal") | join(", ") }}]{% endset %}
with lines as (
    select json_extract_string(json, {{ paths }}) as cells, json_type(json, {{ paths }}) as types
    from {{ objects }}
    where json <> '{}'
)

select
{% for name, places in columns.items() %}
    coalesce(
    {% for place in places %}
        {% if decimal == "," %}
        if(types[{{ place }}] = 'DOUBLE', replace(cells[{{ place }}], '.', ','), cells[{{ place }}]),
        {% else %}
        cells[{{ place }}],
        {% endif %}
    {% endfor %}
        null
    ) as {{ name | identifier }},
{% endfor %}
from lines
