-- One row per cohort row and day on which a subscription that is live at $today comes up for renewal, by the export.
{% set stops_at = "_end::date + 1" if config.end_inclusive else "_end" %}
with latest as (
    select
        hash(_customer) as customer_key,
        ({{ stops_at if column == "_end" else column | identifier }})::date as renewal_date,
        {{ stops_at }} as stops_at,
        {{ "_end_known_at" if config.end_known_at else "null::timestamp" }} > _time as has_notice,
        {{ amount | identifier }} as amount
    from ({{ subscriptions }})
    where _time::date <= $today
{% if config.id %}
    qualify _id is null or row_number() over (
        partition by _id order by {{ "_known_at desc nulls last, " if config.known_at }}_time desc, _row desc
    ) = 1
{% endif %}
)

select
    row_id,
    renewal_date,
    sum(amount::decimal(30, 6))::double as amount,
    date_diff('month', any_value(cutoff)::date - $offset_days::integer, renewal_date - $offset_days::integer) as end_step,
    bool_and(coalesce(has_notice, false)) as has_notice
from latest
join cohort using (customer_key)
where coalesce(stops_at::date >= $today, true) and renewal_date >= cutoff
group by row_id, renewal_date
order by row_id, renewal_date
