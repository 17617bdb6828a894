-- One row per forecast with a month that has passed, newest first. Its totals are over those months.
select
    cutoff_date,
    backfilled,
    count(*) as month_count,
    count(if(round(actual_revenue, 2) between round(revenue_low, 2) and round(revenue_high, 2), 1, null)) as inside_count,
    sum(revenue) as revenue,
    sum(actual_revenue) as actual_revenue
from revenue_forecast
join cutoffs using (cutoff_date)
-- What subscriptions bring in for the first month is known at the cutoff, so it would flatter the record.
where actual_revenue is not null and (month > cutoff_date or definition <> 'subscription')
group by all
order by cutoff_date desc
