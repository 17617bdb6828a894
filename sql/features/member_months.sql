-- One row per user and month with events. Months begin $offset_days after the 1st, as in history/rollup.sql.
with events as (
    select
        *,
        _time::date - $offset_days::integer as _day,
        {{ "greatest(_time, _known_at)" if arrives_late else "_time" }}::date - $offset_days::integer as _known_day
    from ({{ events }})
    where _user is not null
)

select distinct
    hash(_customer) as customer_key,
    hash(_user) as member_key,
    (year(_day) * 12 + month(_day))::integer as month,
    (year(_known_day) * 12 + month(_known_day))::integer as known_month
from events
