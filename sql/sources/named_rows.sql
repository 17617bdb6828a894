-- One row per row of a file, typed, with every column of its source under the name that users wrote.
select
{% for name, value in values.items() %}
    {{ value }} as {{ name | identifier }},
{% endfor %}
    position as " position"
from ({{ stored }})
