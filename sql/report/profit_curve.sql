-- Forecast profit against list size if there were no limits, at about 200 sizes that include the best.
-- Controls and excluded customers cannot be called, and a longer list would hold back its share of controls too.
with best_offers as (
    select customer_id, max(expected_profit) as best_profit
    from offer_scores
    where cutoff_date = (select cutoff_date from current_cutoff) and isfinite(expected_profit)
    group by customer_id
),

candidates as (
    select
        coalesce(best_profit, expected_profit) as expected_profit,
        if(action = 'contact', 1, 1 - {{ control_share }}::double) as weight,
        action
    from risk_scores
    left join best_offers using (customer_id)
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
        row_number() over best_first as place,
        sum(weight) over best_first as list_size,
        sum(weight * expected_profit) over best_first as profit
    from candidates
    window best_first as (order by expected_profit desc rows unbounded preceding)
)

select round(list_size)::integer as list_size, profit
from running, sizes
where place <= longest and (place % (longest // 200 + 1) = 0 or place in (1, listed, profitable, longest))
order by place
