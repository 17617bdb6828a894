-- One row per day and thing counted: rows, endings, each column's filled and non-zero values, the sum of their
-- logarithms, and each category. Then one per row of a sampled customer, whose id stands as the category.
-- All amounts add up across a source's parts.
with dated as {{ "" if is_small else "not" }} materialized (
    select *, {{ day }} as _day from ({{ rows }})
),

days as (
    select
        _day,
        [
            count(*),
{% for key in columns %}
            count({{ key | identifier }}),
{% endfor %}
{% for key in numbers %}
            count(nullif({{ key | identifier }}::double, 0)),
            sum(ln(nullif(abs({{ key | identifier }}::double), 0))),
{% endfor %}
        ]::double[] as amounts
    from dated
    group by _day
)

select
    unnest(['rows'{% for key in columns %}, 'filled'{% endfor %}{% for key in numbers %}, 'nonzero', 'logs'{% endfor %}])
        as measure,
    unnest([''{% for key in columns %}, {{ key | literal }}{% endfor %}
        {%- for key in numbers %}, {{ key | literal }}, {{ key | literal }}{% endfor %}]) as column_key,
    '' as category,
    _day as day,
    unnest(amounts) as amount,
    null::ubigint as row_hash,
    null::date as last_day
from days
{% if has_ends %}
union all
select 'endings', '', '', _end::date, count(*), null, null from dated where _end is not null group by _end::date
{% endif %}
{% for key in categories %}
union all
select 'category', {{ key | literal }}, lower({{ key | identifier }}::varchar), _day, count(*), null, null
from dated
where {{ key | identifier }} is not null
group by _day, {{ key | identifier }}
{% endfor %}
union all
select
    'customer',
    '',
    _customer,
    _day,
    1,
    hash(_customer, {{ minute }}{% for key in columns %}, {{ key | identifier }}{% endfor %}),
    {{ "coalesce(_end::date, date '9999-01-01')" if has_ends else "_day" }}
from dated
where hash(_customer) & {{ one_in - 1 }} = 0
