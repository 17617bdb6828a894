-- One row per row of a file that passes `where`, in the shape that `sources/source.py` describes.
select
{% for key, value in outputs.items() %}
    {{ value }} as {{ key | identifier }},
{% endfor %}
from ({{ rows }})
{% if conditions %}
where {% for condition in conditions %}({{ condition }}
){{ "" if loop.last else " and " }}{% endfor %}
{% endif %}
