-- One row per row of a file that passes `where`, in the shape that `sources/source.py` describes.
with named as ({{ named }}),

derived as (
    select
        *,
    {% for name, value in derived.items() %}
        {{ value }} as {{ name | identifier }},
    {% endfor %}
    from named
)

select
{% for key, value in outputs.items() %}
    {{ value }} as {{ key | identifier }},
{% endfor %}
from derived
{% if conditions %}
where {% for condition in conditions %}({{ condition }}
){{ "" if loop.last else " and " }}{% endfor %}
{% endif %}
