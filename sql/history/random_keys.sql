-- One row per row of `members`, with two stable numbers in [0, 1): `bucket` belongs to the customer, and
-- `sample_key` to the customer and cutoff.
with seeds as (
    select
        customer_key,
        any_value(customer_id) as customer_id,
{% if has_seeds %}
        any_value(seed) as seed
{% else %}
        {% with id = "any_value(customer_id)" %}{% include "history/seed.sql" %}{% endwith %} as seed
{% endif %}
    from everyone
    semi join members using (customer_key)
    group by customer_key
),

multipliers as (
    select window_id, cutoff, md5_number_lower(cutoff::date::varchar) >> 32 | 1 as multiplier from windows
)

select
    customer_key,
    customer_id,
    cutoff,
    churned,
    seed / 4294967296 as bucket,
    ((seed * multiplier) & 4294967295) / 4294967296 as sample_key
from members
join seeds using (customer_key)
join multipliers using (window_id)
