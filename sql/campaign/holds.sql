-- One row per customer whose side is fixed for a list at cutoff $1, whose window closes on $2.
-- A list with no controls drew no sides. A draft holds only reruns of its own month.
with drawn as (
    from assignments where cutoff_date <> $1 and cutoff_date < $2 and $1 < held_until
    union all
    from lists where cutoff_date = $1
)

select
    customer_id,
    action,
    control_share,
    -- A call in the grace cannot change the window before it, so it is measured in its own.
    bool_or(cutoff_date <> $1 and $1 < coalesce(window_ends, held_until)) over own as is_carried_over
from drawn
join (select cutoff_date, window_ends from cutoffs) using (cutoff_date)
where control_share > 0 and not drawn.is_carried_over
window own as (partition by customer_id)
qualify row_number() over (partition by customer_id order by drawn.run_id) = 1
