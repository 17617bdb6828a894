-- One row per subscription, from the newest file that has its customer and start. Names need not sort by date.
with exports as (
    select * exclude (_file), (max(_time) over by_file, count(*) over by_file, _file) as _export
    from ({{ rows }})
    window by_file as (partition by _file)
)

{% if has_ids %}
-- Rows that share an id replace each other later on, so they need only be in order.
select * exclude (_export) replace (row_number() over (order by _export, _row) as _row) from exports
{% else %}
select * exclude (_export) from exports qualify _export = max(_export) over (partition by _customer, _time)
{% endif %}
