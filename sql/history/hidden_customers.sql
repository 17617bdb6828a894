-- One row: how many customers have no known row until months after their start, and over how long those rows arrive.
with customers as (
    select min({{ known_at }})::date as known_on, min({{ known_at }}) > min(_time) + interval 100 days as is_hidden
    from ({{ rows }})
    group by _customer
)

select
    count(*) as customers,
    count(*) filter (is_hidden) as hidden,
    quantile_disc(known_on, 0.9) filter (is_hidden) - quantile_disc(known_on, 0.1) filter (is_hidden) as spread_days
from customers
