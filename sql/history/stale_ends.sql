-- One row per status: how many customers have it last, and for how many of them the ends say that they left long ago.
with customers as (
    select
        arg_max({{ status | identifier }}, (coalesce(_end, 'infinity'), {{ status | identifier }})) as value,
        max(coalesce(_end, 'infinity')) as left_at,
        max(max(_time)) over () as latest_start_at
    from ({{ rows }})
    group by _customer
)

select value, count(*) as total, count(*) filter (left_at < latest_start_at - interval 2 months) as over
from customers
group by value
