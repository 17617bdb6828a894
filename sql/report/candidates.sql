-- The customers whom a list could hold under other terms, in the allocation's order, with each offer's terms.
-- An offer for which a customer is not eligible has NULL terms.
with customers as (
    select
        customer_id,
        risk_rank,
        churn_probability,
        {{ "1.0::double" if needs_value else "customer_value" }} as value,
        churn_reduction,
        owner
    from risk_scores
    where cutoff_date = (select cutoff_date from current_cutoff)
        and action <> 'excluded'
        and isfinite(value)
),

alternatives as (
    from offer_scores
    where cutoff_date = (select cutoff_date from current_cutoff)
)

select
    customers.customer_id,
    customers.churn_probability as risk,
    customers.value,
    customers.owner,
    {% for offer in offers %}
    offer_{{ loop.index0 }}.churn_reduction as reduction_{{ loop.index0 }},
    offer_{{ loop.index0 }}.contact_cost as contact_cost_{{ loop.index0 }},
    offer_{{ loop.index0 }}.offer_cost as offer_cost_{{ loop.index0 }},
    {% else %}
    customers.churn_reduction as reduction_0,
    {% endfor %}
from customers
{% for offer in offers %}
left join (from alternatives where offer is not distinct from ${{ loop.index }}::varchar) as offer_{{ loop.index0 }}
    on offer_{{ loop.index0 }}.customer_id = customers.customer_id
{% endfor %}
order by risk_rank
