-- One row per forecast month that was made for the amount $1 under the definition $2, and whose actuals may change.
with scored as (
    select cutoff_date, count(*) as scored_count from risk_scores group by cutoff_date
)

select cutoff_date, month, actual_revenue
from revenue_forecast
join cutoffs using (cutoff_date)
join scored using (cutoff_date)
where revenue_amount = $1
    and definition = $2
    -- Once a customer has been forgotten, past totals stay.
    and (actual_revenue is null or scored_count = active_count)
