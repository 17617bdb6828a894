-- One row per month between two cutoffs: how the active base moved. Each column is counted on its own.
with firsts as (
    select hash(_customer) as customer_key, date_trunc('month', min(_time)) as first_month
    from ({{ defining }})
    group by all
),

-- A bit for each cutoff at which the customer was active. Few patterns occur, so they are counted first.
presence as (
    select customer_key, bit_or(1::bigint << window_id) as bits from members group by customer_key
),

patterns as (
    select bits, first_month, count(*) as customer_count from presence left join firsts using (customer_key) group by all
),

moves as (
    select
        window_id,
        (bits >> window_id) & 1 = 1 as was_in,
        (bits >> window_id) & 2 = 2 as is_in,
        first_month >= cutoff as is_new,
        customer_count
    from patterns, windows
),

totals as (
    select
        window_id,
        sum(if(was_in, customer_count, 0)) as opening,
        sum(if(is_in and not was_in and is_new, customer_count, 0)) as new,
        sum(if(is_in and not was_in and not is_new, customer_count, 0)) as returned,
        sum(if(was_in and not is_in, customer_count, 0)) as churned,
        sum(if(is_in, customer_count, 0)) as closing
    from moves
    group by window_id
),

labels as (
    select window_id, avg(churned) as label_rate from members group by window_id
)

select
    strftime(cutoff, '%Y-%m') as month,
    coalesce(columns(['opening', 'new', 'returned', 'churned', 'closing']), 0)::bigint,
    printf('%.1f%%', 100 * churned / nullif(opening, 0)) as "churn rate",
    printf('%.1f%%', 100 * label_rate) as "in the window"
from windows
left join totals using (window_id)
left join labels using (window_id)
where window_id < (select max(window_id) from windows)
order by cutoff
