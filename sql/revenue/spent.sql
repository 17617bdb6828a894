-- One row per customer and month of `months` with an event, as known before $horizon_month, for a stable $share of the customers.
with sampled as (
    select customer_key, any_value(customer_id) as customer_id
    from {{ rollup }} as rollup
    group by customer_key
    having {% with id = "any_value(customer_id)" %}{% include "history/seed.sql" %}{% endwith %} < $share * 4294967296
)

select customer_key, sampled.customer_id, month, coalesce(sum(sum_1), 0)::double as revenue
from {{ rollup }} as rollup
join sampled using (customer_key)
semi join months using (month)
where known_month < $horizon_month
group by all
