-- One row if a source has ids that the defining source does not: how many, and the first.
with strangers as (
    select distinct _customer
    from ({{ rows }})
    anti join (select hash(_customer) as customer_key from ({{ defining }})) on hash(_customer) = customer_key
)

select count(*) as stranger_count, min(_customer) as stranger from strangers having count(*) > 0
