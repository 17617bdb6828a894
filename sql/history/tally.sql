-- One row per day on which rows became known; then, per day, one for each column that has a value
-- and one for each common category. Totals before any cutoff follow without reading events again.
with events as not materialized (
    select *, _visible_at::date as _day from ({{ events }})
),

days as (
    select
        _day as day,
        count(*) as row_count,
        [{% for key in numbers %}count({{ key | identifier }}), {% endfor %}]::bigint[] as filled_counts
    from events
    group by _day
)

select day, null::varchar as column_key, null::varchar as category, row_count from days
{% for key in numbers %}
union all
select day, {{ key | literal }}, null, filled_counts[{{ loop.index }}] from days
{% endfor %}
{% for key in categories %}
union all
(
    select _day, {{ key | literal }}, {{ key | identifier }}, count(*)
    from events
    where {{ key | identifier }} is not null
    group by _day, {{ key | identifier }}
    qualify row_number() over (partition by _day order by count(*) desc, {{ key | identifier }}) <= 64
)
{% endfor %}
