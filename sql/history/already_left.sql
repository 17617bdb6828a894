-- One row per customer whose service ended from $cutoff on and before $day, with nothing booked after it.
with subscriptions as (
    select customer_id, coalesce(ended_at, 'infinity') as ended_at
    from {{ versions }}
    where known_until = 'infinity' and coalesce(ended_at >= $cutoff, true)
),

-- Where most periods have an end, a renewal may just be late, so the grace must have passed too.
deadline as (
    select if(avg(isfinite(ended_at)::integer) > 0.5, $day_less_grace, $day) as day from subscriptions
)

select customer_id, strftime(max(ended_at), 'already left on %Y-%m-%d') as reason
from subscriptions
group by customer_id
having max(ended_at) < (select day from deadline)
