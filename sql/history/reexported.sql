-- One row: of the customers and starts that are in several files, the share with a row that is the same in two.
with copies as (
    select distinct
        _customer, _time, hash(_time{% for key in columns %}, {{ key | identifier }}{% endfor %}) as content, _file
    from ({{ rows }})
),

shared as (
    select count(distinct content) < count(*) as is_repeated
    from copies
    group by _customer, _time
    having count(distinct _file) > 1
)

select coalesce(avg(is_repeated::integer), 0) from shared
