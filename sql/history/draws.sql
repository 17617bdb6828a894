-- One row per row of `members`, with two stable numbers in [0, 1): `lot` belongs to the customer, and
-- `draw` to the customer and cutoff. They come from MD5, which no release of any library changes.
with seeds as (
    select customer_key, customer_id, md5_number_lower(customer_id) >> 32 as seed
    from ids
    semi join members using (customer_key)
),

multipliers as (
    select window_id, cutoff, md5_number_lower(cutoff::date::varchar) >> 32 | 1 as multiplier from windows
)

select
    customer_key,
    customer_id,
    cutoff,
    churned,
    seed / 4294967296 as lot,
    ((seed * multiplier) & 4294967295) / 4294967296 as draw
from members
join seeds using (customer_key)
join multipliers using (window_id)
