-- One row per customer scored or assigned at $cutoff, with what happened. Where the sources no longer
-- reach back to a customer, a revision keeps the outcome already stored.
{% if is_revision %}
with everyone as (
    from outcomes where cutoff_date = $cutoff
)
{% else %}
with scored as (
    select customer_id, churn_probability, risk_decile, action, backfilled from risk_scores where cutoff_date = $cutoff
),

assigned as (
    select customer_id, churn_probability, action from assignments where cutoff_date = $cutoff
),

-- A rerun may have dropped customers whom an earlier list assigned, and a backfill assigns nobody.
everyone as (
    select
        $cutoff as cutoff_date,
        customer_id,
        coalesce(scored.churn_probability, assigned.churn_probability) as churn_probability,
        risk_decile,
        coalesce(assigned.action, if(scored.action = 'excluded', 'excluded', 'none')) as action,
        coalesce(backfilled, false) as backfilled,
        null::integer as churned
    from scored
    full join assigned using (customer_id)
)
{% endif %}

select everyone.* replace (if(customer_key is null, everyone.churned, observed.churned) as churned)
from everyone
left join observed on hash(customer_id) = customer_key
order by churn_probability desc, customer_id
