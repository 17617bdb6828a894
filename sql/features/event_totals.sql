-- One row per cohort row with events before its cutoff: their counts and sums over several spans.
-- `age` counts months back from the cutoff: 1 is the month just gone.
with past as (
    select row_id, cutoff_month - month as age, last_month_days, rollup.*
    from {{ rollup }} as rollup
    join cohort using (customer_key)
    where known_month < cutoff_month
),

months as (
{% if repeats_months %}
    -- Late rows, and files that share a month, give it several rows, whose days must count once.
    select
        row_id,
        age,
        last_month_days,
        sum(columns('^(events|sum_|filled_|category_)')),
        bit_or(day_bits) as day_bits,
        min(first_at) as first_at,
        max(last_at) as last_at
    from past
    group by row_id, age, last_month_days
{% else %}
    from past
{% endif %}
),

-- Doubles that hold whole numbers sum exactly. The weights halve every 1, 4, 12 and 36 months.
weighted as (
    select
        *,
        bit_count(day_bits)::double as days,
        (8192 >> least(age, 14))::double as fast,
        ((8192 - 1024 * ((age - 1) & 3)) >> least((age - 1) >> 2, 14))::double as slow,
        round(8192 * 0.5 ** ((age - 1) / 12)) as yearly,
        round(8192 * 0.5 ** ((age - 1) / 36)) as three_yearly,
        1::ubigint << least((age - 1) // 12, 62)::ubigint as year_bit,
        (12 - (age + $lead_months) % 12) % 12 < $window_months as is_in_season
    from months
)

select
    row_id,
    min(first_at) as first_at,
    max(last_at) as last_at,
    sum(events::double) as events,
{% for span in (1, 2, 3, 6, 12) %}
    sum(if(age <= {{ span }}, events::double, 0)) as events_{{ span }}m,
    sum(if(age <= {{ span }}, days, 0)) as days_{{ span }}m,
{% endfor %}
{% for span in (7, 14) %}
    max(if(age = 1, bit_count(day_bits >> (last_month_days - {{ span }})), 0)) as days_{{ span }}d,
{% endfor %}
{% for n in numbers %}
    sum(sum_{{ n }})::double as sum_{{ n }},
    sum(filled_{{ n }}::double) as filled_{{ n }},
    sum(if(age = 1, sum_{{ n }}, null))::double as sum_{{ n }}_1m,
    sum(if(age <= 3, sum_{{ n }}, null))::double as sum_{{ n }}_3m,
    sum(if(age <= 3, filled_{{ n }}::double, 0)) as filled_{{ n }}_3m,
{% endfor %}
{% for n in categories %}
    sum(category_{{ n }}::double) as category_{{ n }},
{% endfor %}
    sum(days) as days,
    count(if(age <= 12, 1, null)) as months_12m,
    sum(if(age between 13 - $lead_months - $window_months and 12 - $lead_months, days, 0)) as season_days,
    sum(if(is_in_season, days, 0)) as all_seasons_days,
    bit_count(bit_or(if(is_in_season, year_bit, 0))) as season_years,
    bit_count(bit_or(year_bit)) as active_years,
    (max(age) + 11) // 12 as years,
    sum(if(age between 13 and 24, days, 0)) as days_year_before_last,
    sum(days * yearly) / 8192 as yearly_days,
    sum(days * three_yearly) / 8192 as three_yearly_days,
    sum(events * fast) / 4096 as fast_events,
    sum(days * slow) / 8192 as slow_days
from weighted
group by row_id
