-- One row per subscription, from the newest file that has its customer and start. Names need not sort by date.
with exports as (
{% for rows in files %}
    select *, (max(_time) over (), count(*) over (), {{ loop.index }}) as _export from ({{ rows }})
    {{ "" if loop.last else "union all" }}
{% endfor %}
)

{% if has_ids %}
-- Rows that share an id replace each other later on, so they need only be in order.
select * exclude (_export) replace (row_number() over (order by _export, _row) as _row) from exports
{% else %}
select * exclude (_export) from exports qualify _export = max(_export) over (partition by _customer, _time)
{% endif %}
