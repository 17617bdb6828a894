-- One row per row of the input's $file that was known before $cutoff, in its order, with later news blanked.
select
{% for name, type in casts.items() %}
    {% if name in hidden_until %}
    if({{ hidden_until[name] }} < $cutoff::timestamp, {{ name | identifier }}, null){{ type }} as {{ name | identifier }},
    {% else %}
    {{ name | identifier }}{{ type }} as {{ name | identifier }},
    {% endif %}
{% endfor %}
from ({{ rows }})
where " position" >> {{ row_bits }} = $file and $cutoff::timestamp is not null
{% for role in ("_time", "_known_at") if role in roles %}
    and coalesce({{ roles[role] }} < $cutoff::timestamp, true)
{% endfor %}
order by " position"
