-- The current cutoff is the newest that ever ran live, so a backfill cannot take its place.
create view current_cutoff as
select * from cutoffs
where cutoff_date = coalesce(
    (select max(cutoff_date) from runs where is_live),
    (select max(cutoff_date) from cutoffs)
);

create view latest_risk_scores as
select * from risk_scores
where cutoff_date = (select cutoff_date from current_cutoff)
order by risk_rank;

create view call_list as
select
    contact_rank,
    customer_id,
    churn_probability,
    customer_value,
    expected_profit,
    reason_1,
    reason_2,
    reason_3,
    cutoff_date,
    run_id,
    backfilled
from latest_risk_scores
where action = 'contact'
order by contact_rank;

create view assignments as
select * from lists
qualify row_number() over (partition by cutoff_date, customer_id order by run_id) = 1;
