-- One row per day on which subscriptions ended while a copy with the same start went on.
with pairs as (
    select min(_end)::date as day
    from ({{ rows }})
    where hash(_customer) in (select hash(_customer) from ({{ rows }}) group by all having count(*) > 1)
    group by _customer, _time::date
    having max(coalesce(_end, 'infinity'))::date > day and day > _time::date
        {{ "and count(distinct _known_at) <= 1" if has_known_at else "" }}
        {{ "and count(distinct _id) > 1" if has_ids else "" }}
)

select day, count(*) as copies from pairs group by day
