-- One row per customer and offer that they are eligible for. `offer` is its place in $2, from 0.
select
    risk_rank,
    coalesce(list_position($2::varchar[], offer_scores.offer), 1) - 1 as offer,
    offer_scores.churn_reduction as reduction,
    contact_cost,
    offer_cost
from offer_scores
join risk_scores using (cutoff_date, customer_id)
where cutoff_date = $1
