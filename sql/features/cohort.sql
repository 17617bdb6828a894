-- One row per customer and cutoff whose features are wanted. Months begin $1 days after the 1st.
with shifted as (
    select *, cutoff::date - $1::integer as month_start from given
)

select
    row_id,
    customer_key,
    customer_id,
    cutoff::timestamp as cutoff,
    (year(month_start) * 12 + month(month_start))::integer as cutoff_month,
    day(month_start - 1)::uinteger as last_month_days
from shifted
