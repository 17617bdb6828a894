-- One row per draw whose window has closed. Later lists that contact the customer again inside that window
-- add to its cost, since their effect shows in its outcome.
with draws as materialized (
    select
        run_id, cutoff_date, customer_id, action, contact_rank, offer, control_share, churn_probability, customer_value,
        save_rate, contact_cost, offer_cost, offer_paid, drawn_by, is_carried_over
    from assignments
),

costs as (
    select
        customer_id,
        drawn_by,
        sum((contact_cost + if(offer_paid = 'on_contact', offer_cost, 0))::decimal(38, 9))::double as cost,
        sum(if(offer_paid = 'if_stays', offer_cost, 0)::decimal(38, 9))::double as cost_if_stays
    from draws
    where action = 'contact'
    group by all
)

select
    run_id,
    cutoff_date,
    action,
    offer,
    control_share,
    churn_probability,
    customer_value as value,
    save_rate,
    cost,
    cost_if_stays,
    has_lead and churned is null and not is_missing as left_early,
    if(left_early, 1, churned) as churned,
    is_missing
from draws
join list_outcomes using (run_id, customer_id)
join (select run_id, window_starts > cutoff_date as has_lead from ledger) using (run_id)
left join costs using (customer_id, drawn_by)
where not is_carried_over
order by run_id, action, contact_rank, churn_probability, customer_id
