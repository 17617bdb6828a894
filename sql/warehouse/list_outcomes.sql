-- One row per customer on the list of the run $1. Where the sources no longer hold them, a stored outcome stands.
select
    run_id,
    customer_id,
    if(observed.customer_id is null, stored.churned, observed.churned) as churned,
    observed.customer_id is null and coalesce(stored.is_missing, true) as is_missing
from lists
left join observed using (customer_id)
left join list_outcomes as stored using (run_id, customer_id)
where run_id = $1
order by customer_id
