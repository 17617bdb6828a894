-- One row: how many customers a table of endings has had for months, and how many of them never left.
with endings as (
    select _customer, max(_time) as ended_at
    from ({{ rows }})
    group by _customer
    having ended_at < (select max(_time) from ({{ defining }})) - interval 2 months
),

open as (
    select _customer, min(_time) as started_at from ({{ defining }}) where _end is null group by _customer
)

select count(*), count(*) filter (started_at < ended_at) from endings left join open using (_customer)
