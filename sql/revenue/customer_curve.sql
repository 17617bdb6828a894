-- One row per month of the horizon, for customer $1 at the cutoff $2.
select
    month,
    format('{:,.2f}', curves.revenue[step]) as "expected revenue",
    format('{:.0f}%', 100 * retention[step]) as "still subscribed at its end"
from (select month, row_number() over (order by month) as step from revenue_forecast where cutoff_date = $2)
cross join (from revenue_curves where customer_id = $1 and cutoff_date = $2) as curves
order by month
