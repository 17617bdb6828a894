-- One row per customer with an event in the window before $tomorrow, who therefore cannot churn in it.
select _customer as customer_id, strftime(min(_time), 'already active again on %Y-%m-%d') as reason
from ({{ events | join(" union all ") }})
where _time >= $window_starts and _visible_at < $tomorrow
group by _customer
