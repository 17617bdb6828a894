-- One row per customer scored or assigned at $cutoff, with what happened. Where the sources no longer
-- reach back to a customer, the outcome already stored is kept.
with scored as (
    select customer_id, churn_probability, risk_decile, action, backfilled
    from risk_scores
    where cutoff_date = $cutoff
),

-- A rerun may have dropped customers whom an earlier list assigned.
everyone as (
    from scored
    union all by name
    select customer_id, churn_probability, action, false as backfilled
    from assignments
    anti join scored using (customer_id)
    where cutoff_date = $cutoff
)

select
    $cutoff as cutoff_date,
    everyone.*,
    if(observed.customer_id is null, stored.churned, observed.churned) as churned
from everyone
left join observed using (customer_id)
left join (from published.outcomes where cutoff_date = $cutoff) as stored on stored.customer_id = everyone.customer_id
order by everyone.churn_probability desc, everyone.customer_id
