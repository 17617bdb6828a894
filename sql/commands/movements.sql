-- One row per month between two cutoffs: how the active base moved. Each column is counted on its own.
with firsts as (
    select hash(_customer) as customer_key, min(_time) as first_at from ({{ defining }}) group by all
),

presence as (
    select customer_key, window_id, true as is_opening, false as is_closing, churned from members
    union all
    select customer_key, window_id - 1, false, true, null from members
),

moves as (
    select customer_key, window_id, bool_or(is_opening) as was_in, bool_or(is_closing) as is_in, max(churned) as churned
    from presence
    group by customer_key, window_id
)

select
    strftime(cutoff, '%Y-%m') as month,
    count(*) filter (was_in) as opening,
    count(*) filter (is_in and not was_in and first_at >= cutoff) as new,
    count(*) filter (is_in and not was_in and first_at < cutoff) as returned,
    count(*) filter (was_in and not is_in) as churned,
    count(*) filter (is_in) as closing,
    printf('%.1f%%', 100 * count(*) filter (was_in and not is_in) / nullif(opening, 0)) as "churn rate",
    printf('%.1f%%', 100 * avg(moves.churned)) as "in the window"
from windows
left join moves using (window_id)
left join firsts using (customer_key)
where window_id < (select max(window_id) from windows)
group by cutoff
order by cutoff
