-- One row per new assignment. Later lists that contact the customer again inside its window add to
-- its cost, since their effect shows in its outcome.
with first_assignments as (
    select assignments.*, window_ends, window_closes
    from assignments
    join cutoffs using (cutoff_date)
    where not is_carried_over
),

contacts as (
    select first_assignments.cutoff_date, customer_id, count(*) as contact_times
    from first_assignments
    join assignments as later using (customer_id)
    where later.action = 'contact'
        and later.cutoff_date >= first_assignments.cutoff_date
        and later.cutoff_date < window_ends
        and (later.is_carried_over or later.cutoff_date = first_assignments.cutoff_date)
    group by all
)

select first_assignments.*, coalesce(contact_times, 0) as contact_times
from first_assignments
left join contacts using (cutoff_date, customer_id)
