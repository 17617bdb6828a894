-- One row per sampled customer: the latest subscription, and the columns to screen for leaks.
with latest as (
    select * from ({{ subscriptions }})
    where hash(_customer) % {{ one_in }} = 0
    qualify row_number() over (partition by _customer order by _time desc, _row desc) = 1
)

select
    latest._time,
    latest._end,
{% for column in columns %}
    {{ "attributes" if attributes else "latest" }}.{{ column.key | identifier }} as {{ column.name | identifier }},
{% endfor %}
from latest
{% if attributes %}
join ({{ attributes }}) as attributes using (_customer)
{% endif %}
