-- One row per active customer, riskiest first. `shortlist` has the rows that the list and its reasons filled in.
with everyone as (
    from shortlist
    union all by name
    select *, if(exclusion_reason is null, 'none', 'excluded') as action from customers where not is_shortlisted
)

-- The columns that end in a number after these names hold one offer's terms.
select columns(
    lambda name: not regexp_full_match(name, 'customer_key|bucket|position|is_.+|(reduction|contact_cost|offer_cost)_\d+')
)
from everyone
order by risk_rank
