-- One row per column of dates: what the customers who have such a date in the past did before and after it.
with activity as (
    select _customer, min(_time) as first_at, max(_time) as last_at, max(max(_time)) over () as latest_at
    from ({{ events }})
    where hash(_customer) % {{ one_in }} = 0
    group by _customer
),

dates as (
{% for key in dates %}
    {{ "" if loop.first else "union all" }}
    select {{ key | literal }} as date_key, _customer, max({{ key | identifier }}) as dated_at
    from ({{ rows }})
    where hash(_customer) % {{ one_in }} = 0
    group by _customer
{% endfor %}
),

customers as (
    select *, last_at >= latest_at - to_days($active_days) as is_active from activity
)

select
    date_key,
    count(*) as dated,
    count(*) filter (last_at > first_at + interval 7 days) as regulars,
    count(*) filter (last_at > dated_at + interval 7 days) as went_on,
    count(*) filter (last_at::date = dated_at::date) as same_day,
    count(*) filter (is_active) as active_dated,
    (select count(*) from customers where is_active) as active
from dates
join customers using (_customer)
where dated_at <= latest_at
group by date_key
