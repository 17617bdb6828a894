-- One row per cohort row: what its customer did in one stream before the cutoff.
with totals as (
{% include "features/event_totals.sql" %}

)

select
    row_id,
    first_at,
    last_at,
    (epoch_us(cutoff) - epoch_us(last_at)) // 86400000000 as days_since_last,
    (epoch_us(cutoff) - epoch_us(first_at)) // 86400000000 as days_since_first,
    (last_at::date - first_at::date) / nullif(days - 1, 0) as usual_gap_days,
    days_since_last / usual_gap_days as gaps_overdue,
    coalesce(events, 0) as count_all,
    coalesce(days, 0) as active_days_all,
{% for span in (1, 3, 6, 12) %}
    coalesce(events_{{ span }}m, 0) as count_{{ span }}m,
    coalesce(days_{{ span }}m, 0) as active_days_{{ span }}m,
{% endfor %}
    coalesce(events_2m - events_1m, 0) as count_month_before,
    coalesce(days_2m - days_1m, 0) as active_days_month_before,
    coalesce(days_7d, 0) as active_days_7d,
    coalesce(days_14d, 0) as active_days_14d,
    coalesce(months_12m, 0) as active_months_12m,
    coalesce(season_days, 0) as active_days_same_season_last_year,
    all_seasons_days,
    coalesce(fast_events, 0) as count_decayed,
    coalesce(slow_days, 0) as active_days_decayed,
    coalesce(yearly_days, 0) as active_days_decayed_1y,
    coalesce(three_yearly_days, 0) as active_days_decayed_3y,
    coalesce(days_year_before_last, 0) as active_days_year_before_last,
    -- One more year or day is counted, so that a single purchase does not read as a habit.
    active_years / (years + 1) as active_years_share,
    season_years / (years + 1) as same_season_years_share,
    (all_seasons_days + least($window_months, 12) / 12) / (days + 1) as same_season_share,
    monthname(last_at) as month_of_last,
    -- Two weeks are added so that a first visit yesterday does not read as a daily habit.
    (days_since_first + 14) / 30 as months_seen,
    coalesce(days / months_seen, 0) as active_days_per_month,
    (events_1m + 1) / (events / months_seen + 1) as trend_1m,
    (events_3m + 1) / (least(3, months_seen) * events / months_seen + 1) as trend_3m,
{% for n in numbers %}
    coalesce(sum_{{ n }}, 0) as number_{{ n }}_sum_all,
    coalesce(sum_{{ n }}_1m, 0) as number_{{ n }}_sum_1m,
    coalesce(sum_{{ n }}_3m, 0) as number_{{ n }}_sum_3m,
    sum_{{ n }} / filled_{{ n }} as number_{{ n }}_mean_all,
    sum_{{ n }}_3m / filled_{{ n }}_3m as number_{{ n }}_mean_3m,
{% endfor %}
{% for n in categories %}
    category_{{ n }},
    category_{{ n }} / events as category_{{ n }}_share,
{% endfor %}
    events / days as count_per_active_day
from cohort
left join totals using (row_id)
