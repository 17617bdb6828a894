-- One row per row of `given` that churned: when the last of its subscriptions ended.
select position, max(ended_at) as event_at
from given
join windows using (cutoff)
join everyone using (customer_key)
where churned = 1 and ended_at >= starts and ended_at < ends and known_from < $horizon and $horizon <= known_until
group by position
