-- The current cutoff is the newest with a live list, so a backfill cannot take its place.
-- Lists made under an earlier definition of churn give way to the latest one's.
create view current_cutoff as
with live as (
    select cutoff_date, definition, run_id
    from ledger
    semi join cutoffs using (cutoff_date)
    where status in ('new', 'sent', 'replay')
)

select * from cutoffs
where cutoff_date = coalesce(
    (select max(cutoff_date) from live where definition = (select arg_max(definition, run_id) from live)),
    (select max(cutoff_date) from cutoffs)
);

create view latest_risk_scores as
select * from risk_scores
where cutoff_date = (select cutoff_date from current_cutoff)
order by risk_rank;

-- A backfill knows neither today's exclusions nor the recorded controls, so its list is never for calling.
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
    offer,
    churn_reduction,
    offer_reason,
    owner,
    last_contacted_on
from latest_risk_scores
where action = 'contact' and not backfilled
order by contact_rank;

-- A draw is measured on the first list that counts. Later lists inside its window carry it over.
create view assignments as
with counted as (
    select lists.* from lists
    semi join (from ledger where status in ('new', 'sent')) using (run_id)
    qualify row_number() over (partition by cutoff_date, customer_id order by control_share = 0, run_id) = 1
)
select * replace (cutoff_date > min(cutoff_date) over (partition by customer_id, drawn_by) as is_carried_over)
from counted;
