-- One row per window and customer active at its cutoff. Labels use what was known by $horizon_month.
with calendar as (
{% include "history/calendar.sql" %}
),

-- Which days of each month make a customer active, and which lie inside the window.
spans as (
    select
        window_id,
        cutoff_month,
        month,
        bit_or(if(day < cutoff, day_bit, 0)) as active_bits,
        bit_or(if(day >= starts, day_bit, 0)) as window_bits
    from windows
    join calendar on day >= active_from and day < if(is_closed, ends, cutoff)
    group by all
),

seen as (
    select
        customer_key,
        window_id,
        bool_or(day_bits & active_bits > 0 and known_month < cutoff_month) as is_active,
        bool_or(day_bits & window_bits > 0 and known_month < $horizon_month) as has_returned
    from everyone
    join spans using (month)
    group by customer_key, window_id
),

seeds as (
    select customer_key, {% with id = "any_value(customer_id)" %}{% include "history/seed.sql" %}{% endwith %} as seed
    from everyone
    group by customer_key
)

select customer_key, seed, window_id, if(is_closed, (not has_returned)::tinyint, null) as churned
from seen
join windows using (window_id)
join seeds using (customer_key)
where is_active
