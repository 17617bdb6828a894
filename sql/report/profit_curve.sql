-- Forecast profit against list size, at about 200 sizes that include the list's own and the best.
-- Controls and excluded customers cannot be called, so the curve passes through the list's forecast.
with candidates as (
    select expected_profit, action
    from risk_scores
    where cutoff_date = (select cutoff_date from current_cutoff)
        and action in ('contact', 'none')
        and isfinite(expected_profit)
),

sizes as (
    select
        count(*) filter (action = 'contact') as listed,
        count(*) filter (expected_profit > 0) as profitable,
        -- Far enough to show the fall, but not so far that the losses flatten the peak.
        least(count(*), greatest(2 * profitable, count(*) // 10, 20)) as longest
    from candidates
),

running as (
    select
        row_number() over best_first as list_size,
        sum(expected_profit) over best_first as profit
    from candidates
    window best_first as (order by expected_profit desc rows unbounded preceding)
)

select list_size, profit
from running, sizes
where list_size <= longest
    and (list_size % (longest // 200 + 1) = 0 or list_size in (1, listed, profitable, longest))
order by list_size
