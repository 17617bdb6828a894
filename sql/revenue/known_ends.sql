-- One row per cohort row and day on which a live subscription is known to end, unless it is renewed.
select
    row_id,
    ended_at::date as renewal_date,
    sum(amount::decimal(30, 6))::double as amount,
    max(end_step) as end_step,
    max(days_to_end) as days_to_end,
    max(term_months) as term_months,
    bool_and(live.has_notice) as has_notice,
    if(bool_and(live.has_notice), min(days_since_notice), null) as days_since_notice
from ({{ live }}) as live
where ended_at is not null
group by row_id, renewal_date
order by row_id, renewal_date
