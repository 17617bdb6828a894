-- One row per order that is not void. Lines that were added on a later day are an order of that day.
select
    _customer,
    min(_row) as _row,
    min(_time) as _time,
{% if config.known_at %}
    _known_at,
{% endif %}
{% if config.id %}
    _id,
{% endif %}
{% if has_user %}
    min(_user) as _user,
{% endif %}
{% if has_counts %}
    bool_or(_counts) as _counts,
{% endif %}
{% for key in summed %}
    -- Sums of doubles change with row order.
    sum(try_cast({{ key | identifier }} as decimal(38, 9)))::double as {{ key | identifier }},
{% endfor %}
{% for key in others %}
    max({{ key | identifier }}) as {{ key | identifier }},
{% endfor %}
from ({{ rows }}) as lines
group by
    _customer,
    lines._time::date,
    {{ "_known_at," if config.known_at else "" }}
    {{ "_id, if(_id is null, lines._row, 0)" if config.id else "lines._row" }}
{% if config.void_when %}
having not coalesce(bool_or(_void), false)
{% endif %}
