-- One row per cohort row: how many of its customer's users were active in one source before the cutoff.
with months as (
    select row_id, member_key, cutoff_month - month as age
    from {{ activity }}
    join cohort using (customer_key)
    where known_month < cutoff_month
),

members as (
    select row_id, min(age) as idle_months, bit_or(1 << least(age, 5)::integer) as age_bits
    from months
    group by row_id, member_key
),

totals as (
    select
        row_id,
        count(*) as seen,
        count(*) filter (idle_months = 1) as active_1m,
        count(*) filter (idle_months <= 3) as active_3m,
{% for age in (2, 3, 4) %}
        sum(age_bits >> {{ age }} & 1) as active_{{ age }}_ago,
{% endfor %}
        sum(bit_count(age_bits & 28)) / 3 as usually_active
    from members
    group by row_id
)

select
    row_id,
    seen,
    active_2_ago,
    active_3_ago,
    active_4_ago,
    coalesce(active_1m, 0) as active_users_1m,
    coalesce(active_3m, 0) as active_users_3m,
    active_1m / seen as active_users_share,
    (active_1m + 1) / (usually_active + 1) as active_users_trend
from cohort
left join totals using (row_id)
