-- One row if any customer's rows disagree: how many do, the first of them, and in which columns.
with variants as materialized (
    select distinct _customer{% for key in columns %}, {{ key | identifier }}{% endfor %} from ({{ rows }})
),

customers as (
    select _customer from variants group by _customer having count(*) > 1
)

select
    (select count(*) from customers) as customer_count,
    _customer,
    [{% for key in columns %}count(distinct [{{ key | identifier }}]) > 1, {% endfor %}] as differs
from variants
where _customer = (select min(_customer) from customers)
group by _customer
