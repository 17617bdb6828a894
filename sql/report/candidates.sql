-- The customers whom a list could hold under other terms, in the allocation's order.
select
    customer_id,
    risk_rank,
    churn_probability as risk,
    {{ "1.0::double" if needs_value else "customer_value" }} as value,
    owner,
    churn_reduction
from risk_scores
where cutoff_date = $1 and action <> 'excluded' and isfinite(value)
order by risk_rank
