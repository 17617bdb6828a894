-- One row per cohort row: how often its customer has bought, for how much, and in which months of the year.
-- `age` counts months back from the cutoff: 1 is the month just gone.
with months as (
    select
        row_id,
        cutoff_month - month as age,
        greatest(coalesce(sum(sum_1), 0), 0)::decimal(24, 4) as spend,
        bit_count(bit_or(day_bits)) as days
    from {{ rollup }} as rollup
    join cohort using (customer_key)
    where known_month < cutoff_month
    group by row_id, age
),

-- Whole weights keep the sums exact. They halve every 3 months, and every 12.
weighted as (
    select *, round(8192 * 0.5 ** ((age - 1) / 3))::integer as fast, round(8192 * 0.5 ** ((age - 1) / 12))::integer as slow
    from months
)

select
    row_id,
    max(age) as tenure_months,
    count(*) as months,
    sum(spend) as spend,
    max(spend) as top_spend,
{% for weight in ("fast", "slow") %}
    sum({{ weight }}) / 8192 as {{ weight }}_months,
    sum({{ weight }} * days) / 8192 as {{ weight }}_days,
    sum({{ weight }} * spend)::double / 8192 as {{ weight }}_spend,
{% endfor %}
{% for step in range(12) %}
    count(if((age + {{ step }}) % 12 = 0, 1, null)) as season_{{ step }},
{% endfor %}
from weighted
group by row_id
