-- One row: of the customers and starts that are in several files, the share with a row that is the same in two.
with copies as (
{% for rows in files %}
    select distinct _customer, _time, hash(_time{% for key in columns %}, {{ key | identifier }}{% endfor %}) as content,
        {{ loop.index }} as file
    from ({{ rows }}) {{ "" if loop.last else "union all" }}
{% endfor %}
),

shared as (
    select count(distinct content) < count(*) as is_repeated
    from copies
    group by _customer, _time
    having count(distinct file) > 1
)

select coalesce(avg(is_repeated::integer), 0) from shared
