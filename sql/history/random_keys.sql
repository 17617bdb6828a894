-- One row per row of `members` that meets the condition, with two stable numbers in [0, 1): `bucket` belongs to
-- the customer, and `sample_key` to the customer and cutoff.
with multipliers as (
    select window_id, cutoff, md5_number_lower(cutoff::date::varchar) >> 32 | 1 as multiplier from windows
),

keyed as materialized (
    select
        customer_key,
        cutoff,
        churned,
        seed / 4294967296 as bucket,
        ((seed * multiplier) & 4294967295) / 4294967296 as sample_key
    from members
    join multipliers using (window_id)
    where {{ condition }}
),

ids as (
    select customer_key, any_value(customer_id) as customer_id
    from everyone
    semi join keyed using (customer_key)
    group by customer_key
)

select customer_key, customer_id, cutoff, churned, bucket, sample_key
from keyed
join ids using (customer_key)
