-- One row per customer scored or assigned at $cutoff, with what happened. Where the sources no longer
-- reach back to a customer, a revision keeps the outcome already stored.
{% if is_revision %}
with everyone as (
    from outcomes where cutoff_date = $cutoff
)
{% else %}
with scored as (
    select cutoff_date, customer_id, churn_probability, risk_decile, action, backfilled, null::integer as churned
    from risk_scores
    where cutoff_date = $cutoff
),

-- A rerun may have dropped customers whom an earlier list assigned.
everyone as (
    from scored
    union all by name
    select cutoff_date, customer_id, churn_probability, action, false as backfilled
    from assignments
    anti join scored using (customer_id)
    where cutoff_date = $cutoff
)
{% endif %}

select everyone.* replace (if(customer_key is null, everyone.churned, observed.churned) as churned)
from everyone
left join observed on hash(customer_id) = customer_key
order by churn_probability desc, customer_id
