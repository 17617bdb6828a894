-- One row per customer whose side is fixed for a list at cutoff $1, whose window ends on $2.
-- A list with no controls drew no sides. A draft holds only reruns of its own month.
with drawn as (
    from assignments where cutoff_date <> $1 and cutoff_date < $2 and $1 < held_until
    union all
    from lists where cutoff_date = $1
)

select customer_id, action, control_share, cutoff_date <> $1 as is_carried_over
from drawn
where control_share > 0 and not drawn.is_carried_over
qualify row_number() over (partition by customer_id order by run_id) = 1
