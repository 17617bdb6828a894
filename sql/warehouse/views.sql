-- The current cutoff is the newest that ever ran live, so a backfill cannot take its place.
-- Lists made under an earlier definition of churn give way to the latest one's.
create view current_cutoff as
with live as (
    select cutoff_date, definition, runs.run_id from runs join cutoffs using (cutoff_date) where is_live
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
    run_id
from latest_risk_scores
where action = 'contact' and not backfilled
order by contact_rank;

-- A list that a rerun replaced within a day was a draft. It stays in `lists`, but nobody called it.
create view assignments as
with drafts as (
    select run_id
    from runs
    where is_live
    qualify lead(started_at) over (partition by cutoff_date order by run_id) < started_at + interval 1 day
)

select * from lists
anti join drafts using (run_id)
qualify row_number() over (partition by cutoff_date, customer_id order by control_share = 0, run_id) = 1;
