-- Writes beside each forecast month in `due` what that cutoff's customers brought in.
with paid as (
    select customer_key, starts_at::date as month, revenue from ({{ monthly }}) join months using (month)
),

scored as (
    select cutoff_date, hash(customer_id) as customer_key from risk_scores semi join due using (cutoff_date)
),

totals as (
    select
        cutoff_date,
        month,
        count(if(revenue > 0, 1, null)) as customer_count,
        sum(revenue::decimal(30, 6)) as revenue
    from scored
    join paid using (customer_key)
    group by all
)

update revenue_forecast as forecast
set actual_customer_count = coalesce(actual.customer_count, 0), actual_revenue = coalesce(actual.revenue, 0)
from (from due left join totals using (cutoff_date, month)) as actual
where forecast.cutoff_date = actual.cutoff_date and forecast.month = actual.month
