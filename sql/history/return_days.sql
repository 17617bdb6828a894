-- One row per row of `given` whose customer came back inside its window: the first day on which they did.
with calendar as (
{% include "history/calendar.sql" %}
)

select position, min(day)::timestamp as event_at
from given
join windows using (cutoff)
join everyone using (customer_key)
join calendar using (month)
where day >= starts and day < ends and day_bits & day_bit > 0 and known_month < $horizon_month
group by position
