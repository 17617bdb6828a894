-- One row per row of a source that was known before $cutoff, in file order, with later news blanked.
with source_rows as (
{% for rows in files %}
    select *, {{ loop.index }} as " file" from ({{ rows }}) {{ "" if loop.last else "union all" }}
{% endfor %}
)

select
{% for name in names %}
    {% if name in hidden_until %}
    if({{ hidden_until[name] }} < $cutoff::timestamp, {{ name | identifier }}, null) as {{ name | identifier }},
    {% else %}
    {{ name | identifier }}{{ "::varchar" if name in empty else "" }} as {{ name | identifier }},
    {% endif %}
{% endfor %}
from source_rows
where $cutoff::timestamp is not null
{% for role in ("_time", "_known_at") if role in roles %}
    and coalesce({{ roles[role] }} < $cutoff::timestamp, true)
{% endfor %}
order by " file", " position"
