-- The earlier lists that count as campaigns, and whose outcomes are not in yet.
select cutoff_date, max(window_closes) - 1 as last_day
from ledger
anti join list_outcomes using (run_id)
semi join lists using (run_id)
where status in ('new', 'sent')
    and definition <> 'labelled'
    and cutoff_date < $1
group by cutoff_date
order by cutoff_date
