-- One row per file: what it holds after `where`. Users' SQL is run on every row, so that its faults show now.
select
    _row >> {{ row_bits }} as file,
    count(_customer),
    count(*) filter (_customer is null),
    min(_row) filter (_customer is null),
{% if has_time %}
    count(_customer) filter (_time is null),
    arg_min(_customer, _row) filter (_time is null and _customer is not null),
{% else %}
    0,
    null,
{% endif %}
{% for key in computed %}
    count({{ key | identifier }}),
{% endfor %}
from ({{ rows }})
group by file
order by file
