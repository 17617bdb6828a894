-- One row per customer whose service ended from $cutoff on and before $day, with nothing booked after it.
-- Where every period has an end, a renewal may just be late, so the grace must have passed too.
with subscriptions as (
    select customer_id, coalesce(ended_at, 'infinity') as ended_at from {{ versions }} where known_until = 'infinity'
),

customers as (
    select customer_id, max(ended_at) as left_at from subscriptions group by customer_id
)

select customer_id, strftime(left_at, 'already left on %Y-%m-%d') as reason
from customers
where left_at >= $cutoff
    and left_at < if((select bool_and(isfinite(ended_at)) from subscriptions), $day_less_grace, $day)
