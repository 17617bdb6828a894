-- One row per cohort row: how many of its customer's users were active in one source before the cutoff.
with months as (
    select row_id, member_key, cutoff_month - month as age
    from {{ activity }}
    join cohort using (customer_key)
    where known_month < cutoff_month
),

members as (
    select row_id, min(age) as idle_months, count(distinct age) filter (age between 2 and 4) as earlier_months
    from months
    group by row_id, member_key
),

totals as (
    select
        row_id,
        count(*) as seen,
        count(*) filter (idle_months = 1) as active_1m,
        count(*) filter (idle_months <= 3) as active_3m,
        sum(earlier_months) / 3 as usually_active
    from members
    group by row_id
)

select
    row_id,
    coalesce(active_1m, 0) as active_users_1m,
    coalesce(active_3m, 0) as active_users_3m,
    active_1m / seen as active_users_share,
    (active_1m + 1) / (usually_active + 1) as active_users_trend
from cohort
left join totals using (row_id)
