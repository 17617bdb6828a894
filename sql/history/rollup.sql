-- One row per customer, month and the month in which those events became known.
-- Months begin $offset_days after the 1st, so that every cutoff of a run lies between two of them.
-- Sums are decimals: sums of doubles change with row order and threads.
with events as (
    select
        *,
        hash(_customer) as _key,
        _time::date - $offset_days::integer as _day,
        _visible_at::date - $offset_days::integer as _known_day
    from ({{ events }})
),

months as (
    select
        _key as customer_key,
        (year(_day) * 12 + month(_day))::integer as month,
{% if arrives_late %}
        (year(_known_day) * 12 + month(_known_day))::integer as known_month,
{% endif %}
{% if keeps_ids %}
        any_value(_customer) as customer_id,
{% endif %}
{% for key in numbers %}
        sum({{ key | identifier }}::decimal(38, 9)) as sum_{{ loop.index }},
        count({{ key | identifier }})::integer as filled_{{ loop.index }},
{% endfor %}
{% for category in categories %}
        count(if(
            {{ category.column_key | identifier }} in ({{ category.spellings | map("literal") | join(", ") }}),
            1, null
        ))::integer as category_{{ loop.index }},
{% endfor %}
        count(*)::integer as events,
        bit_or(1::uinteger << (day(_day) - 1)::uinteger) as day_bits,
        min(_time) as first_at,
        max(_time) as last_at
    from events
{% if months %}
    where year(_day) * 12 + month(_day) in ({{ months | join(", ") }})
        -- A plain bound lets DuckDB skip row groups.
        and _time >= date '0001-01-01' + to_months({{ months | min }} - 13)
{% endif %}
    group by all
)

select
    *,
{% if not arrives_late %}
    month as known_month,
{% endif %}
{% if months %}
    month as period,
{% endif %}
    (customer_key % {{ shards }})::integer as shard
from months
