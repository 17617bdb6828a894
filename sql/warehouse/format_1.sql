-- Format 1, attached as `stored`, had no ledger. A list counted unless a rerun replaced it within a day.
create view converted.ledger as
select
    run_id,
    cutoff_date,
    if(lead(started_at) over (partition by cutoff_date order by run_id) < started_at + interval 1 day, 'draft', 'sent')
        as status,
    started_at as made_at,
    cutoff_date as data_until,
    config ->> '$.churn.definition' as definition,
    (cutoff_date + (config ->> '$.churn.lead')::interval)::date as window_starts,
    (window_starts + if(definition = 'labelled', '1 month', config ->> '$.churn.window')::interval)::date
        as window_ends,
    config ->> '$.churn.grace' as grace,
    (window_ends + if(definition = 'subscription', grace, '0 days')::interval)::date as window_closes,
    config ->> '$.churn.active_within' as active_within,
    config ->> '$.churn.counts_when' as counts_when,
    if(status = 'sent', started_at, null) as went_out_at,
    if(status = 'sent', 'time', null) as went_out_by
from stored.runs
where is_live
order by run_id;

create view converted.lists as
with counted as (
    select customer_id, cutoff_date, run_id as drawn_by from stored.assignments where not is_carried_over
),

draws as (
    select lists.rowid as position, counted.drawn_by
    from stored.lists
    asof left join counted on lists.customer_id = counted.customer_id and lists.cutoff_date > counted.cutoff_date
)

select
    lists.*,
    if(action = 'control', control_share, 1 - control_share) as chance,
    if(is_carried_over, coalesce(drawn_by, run_id), run_id) as drawn_by
from stored.lists
join draws on position = lists.rowid
order by position;

-- A backfill over another window may have replaced a list's outcomes. Those are observed again.
create view converted.list_outcomes as
select ledger.run_id, customer_id, churned, false as is_missing
from stored.lists
join converted.ledger using (run_id, cutoff_date)
join stored.cutoffs using (cutoff_date, window_starts, window_ends)
join stored.outcomes using (cutoff_date, customer_id)
where status = 'sent';
