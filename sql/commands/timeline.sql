-- One row per day on which something happened to the customer $1 in a source. Events go by month.
with own as (
    from ({{ rows }}) where _customer = $1
)

{% if kind == "subscriptions" %}
select _time::date as day, 'started' as what from own
union
select _end::date, 'ended' from own where _end is not null
{% if has_notices %}
union
select _end_known_at::date, 'gave notice' from own where _end_known_at > _time
{% endif %}
{% elif kind == "events" %}
select
    max(_time)::date as day,
    format('{} row(s) on {} day(s) of this month', count(*), count(distinct _time::date)) as what
from own
group by date_trunc('month', _time)
order by day desc
limit 12
{% elif kind == "contacts" %}
select _time::date as day, 'contacted' as what from own
{% else %}
select distinct null::date as day, 'has a row' as what from own
{% endif %}
