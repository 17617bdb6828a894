-- One row per subscription, from the latest file that has its customer and start.
with exports as (
{% for rows in files %}
    select *, {{ loop.index }} as _export from ({{ rows }}) {{ "" if loop.last else "union all" }}
{% endfor %}
)

select * exclude (_export)
from exports
qualify _export = max(_export) over (partition by _customer, _time)
