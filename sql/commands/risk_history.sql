-- One row per cutoff at which the customer $1 was scored, newest first.
select
    cutoff_date as cutoff,
    printf('%.1f%%', 100 * scores.churn_probability) as risk,
    risk_rank as "risk rank",
    scores.action,
    if(scores.backfilled, 'backfilled', 'live') as run,
    case churned when 1 then 'churned' when 0 then 'stayed' end as outcome,
    scores.churn_probability,
    model_id,
    contact_rank,
    customer_value,
    expected_profit,
    exclusion_reason,
    [reason_1, reason_2, reason_3] as reasons
from risk_scores as scores
left join outcomes using (cutoff_date, customer_id)
where customer_id = $1
order by cutoff_date desc
